"""Model files in 16 bits: by their own types, by an attribute, and by a plan."""

import json
import os
import random
import re
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from generator import derivatives, ops, windows
from generator.layouts import StagedLayout, Unsharded
from harness import ROOT
from random_program import LARGE, RandomProgram

sys.path.insert(0, str(ROOT / "examples"))
import models

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16}
LINEAR = """
module attributes {ATTRIBUTES} {
  func.func @main() {
    %x = nn.input "x" : tensor<16x64xTYPE>
    %w = nn.parameter "w" init(dense<0.1> : tensor<32x64xTYPE>) : tensor<32x64xTYPE>
    %seen = nn.buffer "seen" init(dense<0.0> : tensor<16x32xTYPE>) : tensor<16x32xTYPE>
    %y = nn.dot "bi,oi->bo" %x, %w : tensor<16x64xTYPE>, tensor<32x64xTYPE> -> tensor<16x32xTYPE>
    nn.assign %seen = %y : tensor<16x32xTYPE>
    nn.output "y" %y : tensor<16x32xTYPE>
    nn.output "seen" %seen : tensor<16x32xTYPE>
    return
  }
}
"""


def _outputs(workspace, program, data, steps=1):
    """As PyTorch's tensors, since NumPy has no bfloat16."""
    path = workspace.new_path("outputs", ".safetensors")
    given = workspace.write_tensors(data)
    workspace.tool("dist-run", program, "--data", given, "--steps", steps, "--outputs", path)
    return safetensors.torch.load_file(path)


@pytest.mark.parametrize(
    ("own", "attribute", "planned", "used"),
    [
        ("bf16", "", "", "bf16"),
        ("f32", "nn.precision = f16", "", "f16"),
        ("f32", "nn.precision = f16", 'precision: "bf16"', "bf16"),
        ("f16", "", 'precision: "f32"', "f32"),
    ],
)
def test_the_plan_outranks_the_attribute_and_that_the_types(
    workspace, own, attribute, planned, used
):
    text = LINEAR.replace("ATTRIBUTES", attribute).replace("TYPE", own)
    own, used = (TYPES.get(name, torch.float32) for name in (own, used))
    x = np.random.default_rng(0).random((16, 64), np.float32)
    program = workspace.compile(workspace.write("model", ".mlir", text), planned)
    found = _outputs(workspace, program, {"x": x}, steps=2)
    operands = (torch.tensor(x), torch.full((64, 32), 0.1))
    expected = torch.matmul(*(each.to(own).to(used).double() for each in operands)).to(own)
    torch.testing.assert_close(found["y"], expected, rtol=1e-6, atol=0)
    torch.testing.assert_close(found["seen"], expected, rtol=1e-6, atol=0)


def test_an_unknown_precision_is_refused(workspace):
    text = LINEAR.replace("ATTRIBUTES", "nn.precision = f64").replace("TYPE", "f32")
    model = workspace.write("model", ".mlir", text)
    workspace.refused("dist-compile", model, "-o", "out", mentions=[model.name, "bf16, f16 or f32"])


@pytest.mark.parametrize("own", ["f16", pytest.param("bf16", marks=pytest.mark.full)])
def test_an_export_in_its_own_type_trains(workspace, own):
    torch.manual_seed(0)
    module = models.Gpt(1, 32, 2, 48, 16).to(TYPES[own])
    batch = {name: torch.randint(48, (4, 16)) for name in ("x", "y")}
    path = models.export(module, batch, workspace.new_path("model", ".onnx"))
    loss = module.double()(**batch)
    loss.backward()
    data = workspace.write_tensors({name: value.numpy() for name, value in batch.items()})
    for plan, tolerance in (("", 4 * torch.finfo(TYPES[own]).eps), ('precision: "f32"', 1e-3)):
        optimizer = "optimizer { sgd { lr: 1 } loss_scale { initial: 256 } }"
        layout = 'mesh: "dp=2" shard { match: "x" spec: "dp" }'
        program = workspace.compile(path, f"{plan} {optimizer} {layout}")
        metrics, saved = workspace.new_path("metrics"), workspace.new_path("checkpoint")
        workspace.tool("dist-run", program, "--data", data, "--metrics", metrics, "--save", saved)
        assert json.loads(metrics.read_text())["loss"] == pytest.approx(loss.item(), rel=tolerance)
        state = workspace.merge(saved)
        errors, norms = zip(
            *(
                ((value - torch.tensor(state[name]) - value.grad).norm(), value.grad.norm())
                for name, value in module.named_parameters()
            ),
            strict=True,
        )
        assert torch.stack(errors).norm() < tolerance * torch.stack(norms).norm()


def _seeds():
    chosen = range(*map(int, os.environ.get("MESHWRIGHT_SEEDS", "0-40").split("-")))
    return [pytest.param(seed, marks=() if seed == 2 else pytest.mark.full) for seed in chosen]


@pytest.mark.parametrize("seed", _seeds())
def test_random_programs_round_alike_in_every_layout(workspace, gpu, seed):
    draw = random.Random(seed)
    steps = [*ops.STEPS, *windows.STEPS, *[derivatives.grad, derivatives.jvp] * 3]
    program = RandomProgram(seed, "f32", LARGE, trains=seed % 3 > 0, steps=steps)
    precision, is_own = draw.choice([*TYPES]), draw.random() < 0.5

    def run(machine, layout, plan=""):
        text = program.graph.texts(layout)[0]
        text = text.replace('"sgd {', '"loss_scale { initial: 4 } sgd {')
        if is_own:
            text = re.sub(r"(?<=[x<])f32>", f"{precision}>", text)
        else:
            plan += f' precision: "{precision}"'
        compiled = machine.compile(machine.write("model", ".mlir", text), plan)
        return _outputs(machine, compiled, program.inputs, program.steps)

    expected = run(workspace, Unsharded())
    rows = max((len(array) for array in program.inputs.values() if array.ndim > 0), default=1)
    pipeline = f'pipeline {{ axis: "pp" micro_batches: {min(2, rows)} }}'
    epsilon = torch.finfo(TYPES[precision]).eps
    for found in (
        run(workspace, program.layout(0)),
        run(workspace, StagedLayout(seed, 2), pipeline),
        run(gpu, Unsharded()),
    ):
        for name, value in expected.items():
            # A last bit of float32 may tip a rounding.
            slack = 2 * epsilon * value.double().nan_to_num(0, 0, 0).abs().max().item() + 1e-6
            torch.testing.assert_close(found[name], value, rtol=0, atol=slack, equal_nan=True)
