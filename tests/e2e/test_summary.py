"""dist-import --summary."""

import onnx
import pytest

from harness import ROOT
from paddle_cases import stored


def lines_of(workspace, *arguments):
    text = workspace.tool("dist-import", *arguments, "--summary")
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_paddle_model_with_dynamic_sizes(workspace):
    lines = lines_of(workspace, stored("v3", "small").prefix)
    assert {
        'input { name: "x" shape: [8, 2, 4, 4] } # [?, 2, 4, 4]',
        "y int64 [?]",
        "fetch_name_1 float32 [8, 3]",
        "0 Formula.Sequential.0 Conv2D 72 parameters",
        "3 Formula.Sequential.3 MaxPool2D",
        "Parameters: 131 numbers",
        "linear_0.b_0 float32 [3] frozen in Formula.Linear",
        "Buffers: 11 numbers",
    } <= set(lines)
    assert not list(workspace.folder.iterdir())


def test_structured_names_and_a_plans_sizes(workspace):
    plan = workspace.write_plan('input { name: "x" shape: [5, 2, 4, 4] }')
    lines = lines_of(workspace, stored("v2", "small").prefix, "--plan", plan, "-o", "model.mlir")
    assert {"y int64 [5]", "linear_0.w_0 float32 [16, 3] also net.head.weight"} <= set(lines)
    assert lines_of(workspace, "model.mlir") == lines


def test_an_onnx_model_with_symbols(workspace):
    text = """<ir_version: 9, opset_import: ["" : 20]>
    g (float[batch, length, 2] x, float[batch, length] b) => (float[batch, length] y)
    <float[2] w = {1, 2}> { h = MatMul(x, w)  y = Add(h, b) }"""
    onnx.save(onnx.parser.parse_model(text), workspace.folder / "model.onnx")
    assert {
        'input { name: "b" shape: [8, 32] } # [batch, length]',
        "x float32 [batch, length, 2]",
        "y float32 [8, 32]",
        "w float32 [2]",
    } <= set(lines_of(workspace, "model.onnx"))


@pytest.mark.full
def test_an_export_with_symbols(workspace, exported):
    case = exported("tiny-symbolic")
    lines = lines_of(workspace, case.onnx)
    assert {"x float32 [batch, 8]", "loss float32 []", "7 layers.7 Linear 72 parameters"} <= set(
        lines
    )
    for name, value in case.module.named_parameters():
        assert any(line.startswith(f"{name} float32 {list(value.shape)}") for line in lines)
    workspace.compile(case.onnx, "\n".join(line for line in lines if line.startswith("input {")))


def test_it_needs_something_to_do(workspace):
    workspace.refused("dist-import", ROOT / "examples" / "mlp.mlir", mentions=["-o", "--summary"])
