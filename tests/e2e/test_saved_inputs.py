"""Plans, data and models in the forms in which people save them."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from harness import Workspace
from paddle_cases import stored

# Its loss shows which rows a step has read, in order, as pairs of digits.
ECHO = """func.func @main() {
  %x = nn.input "x" : tensor<4x2xf32>
  %y = nn.input "y" : tensor<4xi32>
  nn.output "x_seen" %x : tensor<4x2xf32>
  nn.output "y_seen" %y : tensor<4xi32>
  %rows = nn.convert %y : tensor<4xi32> -> tensor<4xf64>
  %places = nn.constant dense<[1.0e6, 1.0e4, 1.0e2, 1.0]> : tensor<4xf64>
  %loss = nn.dot "i,i->" %rows, %places : tensor<4xf64>, tensor<4xf64> -> tensor<f64>
  nn.output "loss" %loss : tensor<f64>
  return
}"""
SPLIT = 'mesh: "dp=3, tp=2"  shard { match: "x" spec: "dp, tp" }  shard { match: "y" spec: "dp" }'


def rows(count):
    y = np.arange(count)
    return {"x": np.stack([y + 0.1, -y], axis=1), "y": y}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """The program for one rank, and for six."""
    workspace = Workspace(tmp_path_factory.mktemp("echo"))
    model = workspace.write("echo", ".mlir", ECHO)
    return workspace.compile(model), workspace.compile(model, SPLIT)


def rows_read(workspace, program, data, *flags, steps, save=None):
    run = workspace.run(program, data, *flags, steps=steps, save=save)
    assert np.array_equal(run.outputs["x_seen"][:, 0], np.float32(run.outputs["y_seen"] + 0.1))
    assert np.array_equal(run.outputs["x_seen"][:, 1], -run.outputs["y_seen"])
    return [int(loss) // 100**place % 100 for loss in run.losses for place in (3, 2, 1, 0)]


FORMS = {
    "float64 and int64": lambda x, y: (x, y),
    "fortran": lambda x, y: (np.asfortranarray(x), y.astype(np.uint16)),
    "big-endian": lambda x, y: (x.astype(">f8"), y.astype(">u4")),
    "both": lambda x, y: (np.asfortranarray(x.astype(">f4")), y.astype(">i8")),
    "whole floats": lambda x, y: (x, y.astype(np.float16)),
    "a column": lambda x, y: (x, y[:, None]),
    "stacked": lambda x, y: (x.reshape(3, 4, 2), y.astype(np.uint8)),
}


@pytest.mark.parametrize("form", FORMS)
def test_types_and_orders(workspace, echo, form):
    x, y = FORMS[form](**rows(12))
    np.savez_compressed(workspace.folder / "data.npz", x=x, y=y)
    (workspace.folder / "arrays").mkdir()
    np.save(workspace.folder / "arrays" / "x.npy", x)
    np.save(workspace.folder / "arrays" / "y.npy", y)
    for data in ("data.npz", "arrays"):
        assert rows_read(workspace, echo[1], data, steps=3) == list(range(12))


def test_several_files(workspace, echo):
    data = rows(12)
    np.savez(workspace.folder / "first.npz", x=data["x"][:5])
    save_file({"x": np.float32(data["x"][5:])}, workspace.folder / "second.safetensors")
    np.save(workspace.folder / "y.npy", data["y"])
    more = ("--data", "y.npy", "--data", "second.safetensors")
    assert rows_read(workspace, echo[1], "first.npz", *more, steps=3) == list(range(12))


def test_data_for_16_bit_inputs(workspace):
    model = """func.func @main() {
      %x = nn.input "x" : tensor<3xTYPE>
      %y = nn.convert %x : tensor<3xTYPE> -> tensor<3xf32>
      nn.output "y" %y : tensor<3xf32>
      return
    }"""
    x = np.array([0.1, -np.inf, 300.7])
    for name, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16)):
        program = workspace.compile(workspace.write("model", ".mlir", model.replace("TYPE", name)))
        seen = workspace.run(program, {"x": x}).outputs["y"]
        assert np.array_equal(seen, torch.tensor(x).to(dtype).float().numpy())
    large = workspace.write_tensors({"x": np.float32([0, 7e4, 0])})
    workspace.refused("dist-run", program, "--data", large, mentions=["70000 at [1]", "float16"])


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [("y", 2**31, "2147483648 at [6]"), ("y", 2.5, "2.5 at [6]"), ("x", 1e39, "1e+39 at [6, 0]")],
)
def test_a_value_that_does_not_fit_is_named(workspace, echo, name, value, shown):
    data = rows(8)
    data[name] = data[name].astype(type(value))
    data[name].reshape(8, -1)[6, 0] = value
    path = workspace.write_tensors(data)
    arguments = (echo[1], "--data", path, "--steps", 2)
    workspace.refused("dist-run", *arguments, mentions=[path.name, f"'{name}'", shown, "step 2"])


def test_a_partial_batch(workspace, echo):
    data = workspace.write_tensors(rows(10))
    assert rows_read(workspace, echo[1], data, steps=5) == [*range(10)] * 2
    assert rows_read(workspace, echo[1], data, "--last-batch", "drop", steps=4) == [*range(8)] * 2
    for flags in ((), ("--last-batch", "drop")):
        assert "with 2 rows" in workspace.warnings("dist-run", echo[0], "--data", data, *flags)
    arguments = (echo[0], "--data", data, "--last-batch", "refuse")
    workspace.refused("dist-run", *arguments, mentions=["[10, 2]", "multiple of 4"])


def test_shuffling_is_the_same_in_any_layout_and_after_resuming(workspace, echo):
    data, flags = workspace.write_tensors(rows(18)), ("--shuffle", 5)
    order = rows_read(workspace, echo[0], data, *flags, steps=9)
    assert sorted(order[:18]) == sorted(order[18:]) == list(range(18))
    assert len({tuple(order[:18]), tuple(order[18:]), tuple(range(18))}) == 3
    early = rows_read(workspace, echo[1], data, *flags, steps=3, save="saved")
    assert early + rows_read(workspace, echo[0], data, *flags, "--load", "saved", steps=6) == order
    assert rows_read(workspace, echo[0], data, "--shuffle", 6, steps=9) != order


def test_shuffling_and_conversion_on_the_gpu(workspace, echo, gpu):
    plan = 'mesh: "dp=2"  shard { match: "[xy]" spec: "dp" }'
    program = gpu.compile(gpu.write("echo", ".mlir", ECHO), plan)
    expected = rows_read(workspace, echo[0], rows(10), "--shuffle", 1, steps=3)
    assert rows_read(gpu, program, rows(10), "--shuffle", 1, steps=3) == expected


def test_shuffling_keeps_samples_together(workspace, echo):
    data = rows(8)
    path = workspace.write_tensors({**data, "x": data["x"].reshape(2, 4, 2)})
    arguments = (echo[0], "--data", path, "--shuffle", 1)
    workspace.refused("dist-run", *arguments, mentions=["'x' has the size 2", "'y' has 8"])


PLAN = """# Two stages.
mesh: "pp=2, dp=2"
input { name: "x"  shape: [8, 8] }
shard { match: "x"  spec: "dp" }
optimizer { adamw { lr: 1e-3  weight_decay: 0.5 }  master_weights: false }
pipeline { axis: "pp"  micro_batches: 2  schedule: "1f1b"  segment: "layer:Linear" }
zero { axis: "dp"  partition: "even" }
precision: "bf16"
"""
SHOUTED = """MESH : " pp = 2 , dp = 2 "
Input { Name: "x "  Shape: [ 8 , 8 ] }\t
Shard { Match: ' x'  Spec: " dp " }  # It's "Match".
Optimizer { AdamW { LR: 1E-3  weightDecay: 0.5 }  Master_Weights: FALSE }
Pipeline { Axis: "pp "  MICRO_BATCHES: 2  Schedule: "1F1B"  Segment: "Layer : Linear" }
ZeRO { axis: " dp"  Partition: "EVEN" }
Precision:\u00a0" BF16"
"""
AS_JSON = {
    "Mesh": "pp=2, dp=2",
    "input": [{"name": "x", "shape": [8, 8]}],
    "SHARD": [{"match": "x", "spec": "dp"}],
    "optimizer": {"AdamW": {"lr": 1e-3, "weight-decay": 0.5}, "masterWeights": False},
    "pipeline": {"axis": "pp", "micro_batches": 2, "schedule": "1F1B", "segment": "layer:Linear"},
    "zero": {"axis": "dp", "partition": "Even "},
    "precision": "Bf16",
}


def test_plans_mean_the_same_however_they_are_saved(workspace):
    sizes = workspace.write_plan('input { name: "x" shape: [8, 8] }')
    workspace.tool("dist-import", stored("v3", "slope").prefix, "--plan", sizes, "-o", "m.mlir")

    def applied(contents):
        (workspace.folder / "plan").write_bytes(contents)
        lines = workspace.tool("dist-opt", "m.mlir", "--apply-plan=file=plan").splitlines()
        return [
            re.sub(r"#loc\d*|loc\(.*?\)", "", line) for line in lines if not line.startswith("#loc")
        ]

    expected = applied(PLAN.encode())
    for contents in (
        PLAN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + SHOUTED).encode("utf-16-be"),
        f"// Two stages.\n{json.dumps(AS_JSON, indent=2)}".encode("utf-16"),
    ):
        assert applied(contents) == expected
    assert applied(PLAN.replace("0.5", "0.25").encode()) != expected


def test_repeated_keys_and_curly_quotes_in_a_plan(workspace):
    (workspace.folder / "echo.mlir").write_text(ECHO)
    for text, mentions in {
        '{"optimizer": {"sgd": {"LR": 1,\n"lr": 2}}}': ["plan:2", "'lr' is given twice"],
        "seed: 1\nmesh: \u201cdp=2\u201d": ["plan:2", "curly quotes"],
        '{"mesh": \u201cdp=2\u201d}': ["curly quotes"],
    }.items():
        (workspace.folder / "plan").write_text(text, encoding="utf-8")
        workspace.refused(
            "dist-compile", "echo.mlir", "--plan", "plan", "-o", "p", mentions=mentions
        )


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def test_what_is_no_model_is_named(workspace, echo):
    folder = workspace.folder
    for name in ("pointer.onnx", "pointer.safetensors", "pointer.pdmodel"):
        (folder / name).write_bytes(POINTER)
    torch.save({"x": torch.ones(1)}, folder / "weights.pt")
    torch.save({}, folder / "old.bin", _use_new_zipfile_serialization=False)
    (folder / "state.pdparams").write_bytes(pickle.dumps({}))
    (folder / "rows.csv").write_text("1,2\n3,4\n")
    (folder / "hub").mkdir()
    (folder / "hub" / "config.json").write_text("{}")
    (folder / "other.json").write_text("{}")
    save_file({"x": np.ones(1)}, folder / "hub" / "model.safetensors")
    for name, mentions in {
        "pointer.onnx": ["Git LFS pointer", "git lfs pull"],
        "pointer.pdmodel": ["Git LFS pointer"],
        "weights.pt": ["PyTorch .pt", "torch.onnx.export"],
        "old.bin": ["pickle", "torch.onnx.export"],
        "state.pdparams": ["paddle.save", "paddle.jit.save"],
        "hub": ["Hugging Face", "torch.onnx.export"],
        "hub/config.json": ["Hugging Face"],
        "hub/model.safetensors": ["safetensors file", "--load"],
        "other.json": ["not a Paddle model"],
        "absent": ["there is no model"],
    }.items():
        workspace.refused("dist-compile", name, "-o", "program", mentions=[name, *mentions])
    for name, mentions in {
        "pointer.safetensors": ["Git LFS pointer", "git lfs pull"],
        "weights.pt": ["PyTorch .pt", "save_file"],
        "old.bin": ["pickle"],
        "rows.csv": ["is text", "numpy.savez"],
    }.items():
        for flags in (("--data", name), ("--steps", 0, "--load", name)):
            workspace.refused("dist-run", echo[0], *flags, mentions=[name, *mentions])
