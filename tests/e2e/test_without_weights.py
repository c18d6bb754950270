"""Models in files that have shapes and no weights."""

import copy
import shutil
import warnings

import numpy as np
import onnx
import pytest
import torch

import oracle
from cases import OPTIMIZERS

ABSENT = "without_weights: true\n"
STATE = """
func.func @main() {
  %x = nn.input "x" : tensor<f32>
  %a = nn.parameter "a.weight" : tensor<150x201xf32>
  %b = nn.parameter "b.weight" : tensor<150x201xf32>
  %c = nn.parameter "b.bias" init(dense<7.0> : tensor<5xf32>) : tensor<5xf32>
  %mask = nn.buffer "b.mask" init(dense<[1.0, 0.0]> : tensor<2xf32>) : tensor<2xf32>
  %count = nn.buffer "count" : tensor<3xi8>
  nn.output "x" %x : tensor<f32>
  nn.output "a" %a : tensor<150x201xf32>
  nn.output "b" %b : tensor<150x201xf32>
  nn.output "c" %c : tensor<5xf32>
  nn.output "mask" %mask : tensor<2xf32>
  nn.output "count" %count : tensor<3xi8>
  return
}
"""
RULES = """
init { match: "*"       normal { mean: 1  std: 0.5 } }
init { match: "b.*"     uniform { low: -3  high: -1 } }
init { match: "*.bias"  constant: 0.25 }
init { match: "count"   constant: -128 }
"""
SPLIT = 'mesh: "p=2, q=2"  shard { match: "a.*" spec: "q, p" }  shard { match: "b.w*" spec: "p*q" }'
X = {"x": np.zeros((), np.float32)}


def weights_of(case):
    return {name: value.numpy() for name, value in case.module.state_dict().items()}


def assert_trains_only_once_loaded(workspace, case, model, extra):
    optimizer = OPTIMIZERS["adamw"]
    program = workspace.compile(model, case.plan("dp=2, tp=2", optimizer) + extra)
    data = workspace.write_tensors(case.data)
    workspace.refused("dist-run", program, "--data", data, mentions=["no value", "--load", "init"])
    weights = workspace.write_tensors(weights_of(case))
    run = workspace.train(program, data, "--load", weights, steps=3)
    oracle.assert_matches(run, case.reference(optimizer, steps=3))


def test_init_rules(workspace, gpu):
    whole = workspace.run_mlir(STATE, X, RULES)
    # Five standard errors of 30,150 draws.
    assert whole["a"].mean() == pytest.approx(1, abs=0.015)
    assert whole["a"].std() == pytest.approx(0.5, abs=0.011)
    assert -3 <= whole["b"].min() < -2.99
    assert -1.01 < whole["b"].max() <= -1
    assert whole["c"].tolist() == [0.25] * 5
    assert whole["mask"].tolist() == [1, 0]
    assert whole["count"].tolist() == [-128] * 3
    for place in (workspace, gpu):
        split = place.run_mlir(STATE, X, RULES + SPLIT)
        assert all(np.array_equal(split[name], whole[name]) for name in whole)
    assert not np.array_equal(workspace.run_mlir(STATE, X, RULES + "seed: 1")["a"], whole["a"])


def test_what_no_rule_matches_gets_no_value(workspace):
    model = workspace.write("model", ".mlir", STATE)
    program = workspace.compile(model, 'init { match: "a.*" normal {} }')
    data = workspace.write_tensors(X)
    message = workspace.refused("dist-run", program, "--data", data, mentions=["b.weight", "count"])
    assert "a.weight" not in message


@pytest.mark.parametrize(
    ("rule", "mention"),
    [
        ('match: "a.wieght" constant: 0', "a.weight"),
        ('match: "*"', "`normal`, `uniform` or `constant`"),
        ('match: "*" normal { std: -1 }', "0 or more"),
        ('match: "*" uniform { low: 2 }', "above high"),
        ('match: "*" constant: nan', "a number"),
        ('match: "count" normal {}', "whole number"),
        ('match: "count" constant: 128', "whole number"),
    ],
)
def test_bad_init_rule(workspace, rule, mention):
    model = workspace.write("model", ".mlir", STATE)
    plan = workspace.write_plan(f"\ninit {{ {rule} }}")
    arguments = (model, "--plan", plan, "-o", "program")
    workspace.refused("dist-compile", *arguments, mentions=[f"{plan.name}:2", mention])


def test_mlir_without_its_weights(workspace):
    text = f'module attributes {{nn.weights = "gone.safetensors"}} {{ {STATE} }}'
    model = workspace.write("model", ".mlir", text)
    workspace.refused("dist-compile", model, "-o", "p", mentions=["gone.safe", "without_weights"])
    assert workspace.run(workspace.compile(model, RULES + ABSENT), X).outputs["c"][0] == 0.25

    large = workspace.write("model", ".mlir", text.replace("150x201", "150000x2010"))
    warning = workspace.warnings("dist-compile", large, "-o", "large")
    assert "gone.safetensors" in warning
    assert "--load" in warning


def test_onnx_without_its_data(workspace, exported):
    case = exported("gpt-small")
    model = shutil.copy(case.onnx, workspace.folder)
    workspace.refused("dist-compile", model, "-o", "p", mentions=["copy both", "without_weights"])
    assert_trains_only_once_loaded(workspace, case, model, ABSENT)


def test_large_onnx_without_its_data(workspace):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]>'
        "main (float[2, 20000] x) => (float[2, 20000] y) { y = MatMul (x, w) }"
    )
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[20000, 20000])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="gone.data")
    path = workspace.new_path("model", ".onnx")
    path.write_bytes(model.SerializeToString())
    assert "gone.data" in workspace.warnings("dist-compile", path, "-o", "program")


def test_a_program_need_not_store_weights_that_are_there(workspace, exported):
    case = exported("gpt-small")
    full, bare = (workspace.compile(case.onnx, plan).stat().st_size for plan in (None, ABSENT))
    assert full - bare >= sum(value.nbytes for value in weights_of(case).values())


def test_export_on_the_meta_device(workspace, exported):
    case = exported("gpt-small")
    path = workspace.new_path("model", ".onnx")
    with torch.device("meta"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = {
            name: torch.empty(x.shape, dtype=torch.long) for name, x in case.batches[0].items()
        }
        module = copy.deepcopy(case.module).to("meta")
        program = torch.export.export(module, tuple(inputs.values()))
    exported_program = torch.onnx.export(
        program, input_names=list(inputs), output_names=["loss"], optimize=False, verbose=False
    )
    exported_program.save(path, include_initializers=False, keep_initializers_as_inputs=True)
    assert_trains_only_once_loaded(workspace, case, path, "")

    exported_program.save(path, include_initializers=False)
    workspace.refused("dist-compile", path, "-o", "p", mentions=["keep_initializers_as_inputs"])
