"""The tools' command lines, and the ways into the compiler other than an export."""

import filecmp
import re

import numpy as np
import pytest

import oracle
from cases import OPTIMIZERS
from harness import ROOT

TOOL_NAMES = ["dist-import", "dist-opt", "dist-compile", "dist-run", "dist-ckpt"]
LAYER_WITH_GRADIENT = """
func.func @main() {
  %x = nn.input "x" : tensor<5x3xf32>
  %w = nn.input "w" : tensor<4x3xf32>
  %z = nn.dot "bi,oi->bo" %x, %w : tensor<5x3xf32>, tensor<4x3xf32> -> tensor<5x4xf32>
  %y = nn.tanh %z : tensor<5x4xf32>
  %dw = nn.grad %y : tensor<5x4xf32> wrt %w : tensor<4x3xf32>
  nn.output "y" %y : tensor<5x4xf32>
  nn.output "dw" %dw : tensor<4x3xf32>
  return
}
"""


@pytest.mark.parametrize("tool", TOOL_NAMES)
def test_help_and_version(workspace, tool):
    version = re.search(r"Meshwright VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert tool in workspace.tool(tool, "--help")
    assert version in workspace.tool(tool, "--version")


@pytest.mark.parametrize("tool", TOOL_NAMES)
def test_unknown_flag(workspace, tool):
    workspace.refused(tool, "--no-such-flag", mentions=["no-such-flag"])


@pytest.mark.parametrize("plan", [None, 'mesh: "dp=2" shard { match: "x" spec: "dp" }'])
def test_model_written_in_mlir(workspace, plan):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((5, 3), (4, 3)))
    outputs = workspace.run_mlir(LAYER_WITH_GRADIENT, {"x": x, "w": w}, plan)
    y = np.tanh(x.astype(np.float64) @ w.T)
    oracle.assert_close(outputs["y"], y, "y")
    oracle.assert_close(outputs["dw"], (1 - y**2).T @ x, "dw")


FRUGAL = 'zero { stage: 3 group_size: 2 } recompute: "layers" precision: "f16" memory_gib: 1 '


@pytest.mark.parametrize(
    ("name", "mesh", "more"),
    [("tiny", "dp=4", FRUGAL + "pipeline { micro_batches: 2 }"), ("gpt-uneven", "dp=2, tp=2", "")],
)
def test_passes_one_by_one_give_the_same_program(workspace, exported, name, mesh, more):
    case = exported(name)
    model = workspace.folder / "model.mlir"
    workspace.tool("dist-import", case.onnx, "-o", model)
    plan = workspace.write_plan(case.plan(mesh, OPTIMIZERS["cosine"]) + more)
    # What the passes print no longer has the model's source.
    workspace.tool("dist-compile", model, "--plan", plan, "--no-source", "-o", "direct")

    flags = workspace.tool("dist-compile", model, "--plan", plan, "--list-passes").splitlines()
    assert len(flags) > 1
    for flag in flags:
        result = workspace.new_path("after", ".mlir")
        workspace.tool("dist-opt", "--mlir-print-debuginfo", flag, model, "-o", result)
        model = result
    workspace.tool("dist-compile", model, "-o", "stepwise")

    programs = [workspace.folder / program for program in ("direct", "stepwise")]
    assert filecmp.cmp(*programs, shallow=False), "the programs differ"
