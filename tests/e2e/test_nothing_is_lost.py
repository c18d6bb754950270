"""Slips that must not cost a user their files."""

import numpy as np
import pytest

from cases import OPTIMIZERS

SQUARE_ROOT = """
func.func @main() {
  %w = nn.parameter "w" init(dense<1.0> : tensor<f32>) : tensor<f32>
  %loss = nn.sqrt %w : tensor<f32>
  nn.minimize %loss "sgd { lr: 3 }" : tensor<f32>
  return
}
"""


def test_import_keeps_a_file_with_the_weights_name(workspace, exported):
    precious = workspace.folder / "model.safetensors"
    precious.write_bytes(b"trained")
    workspace.tool("dist-import", exported("tiny").onnx, "-o", "model.mlir")
    assert precious.read_bytes() == b"trained"
    workspace.compile("model.mlir")


def test_no_output_of_the_compiler_replaces_another(workspace):
    model = workspace.write("model", ".mlir", SQUARE_ROOT)
    for flag in ("--kernels", "--report", "--timeline"):
        arguments = [model, "-o", "result", flag, "./result"]
        workspace.refused("dist-compile", *arguments, mentions=["named twice", flag])


def test_a_diverged_run_keeps_its_last_good_checkpoint(workspace):
    program = workspace.compile(workspace.write("model", ".mlir", SQUARE_ROOT))
    # The first step takes w to -0.5, and the second to NaN.
    workspace.tool("dist-run", program, "--save", "checkpoint")
    arguments = (program, "--load", "checkpoint", "--save", "checkpoint")
    workspace.refused("dist-run", *arguments, mentions=["diverged", "'w'"])
    assert workspace.merge("checkpoint")["w"] == np.float32(-0.5)


MASKED = """
func.func @main() {
  %w = nn.parameter "w" init(dense<[0xFF800000, 1.0]> : tensor<2xf32>) : tensor<2xf32>
  %loss = nn.parameter "v" init(dense<1.0> : tensor<f32>) : tensor<f32>
  nn.minimize %loss "sgd { lr: 1.5e38 }" : tensor<f32>
  return
}
"""


@pytest.mark.parametrize("place", ["workspace", "gpu"])
def test_only_new_infinities_are_a_sign_of_divergence(request, place):
    workspace = request.getfixturevalue(place)
    program = workspace.compile(workspace.write("model", ".mlir", MASKED))
    arguments = ("dist-run", program, "--save", "checkpoint", "--save-every", 1, "--keep", 1)
    workspace.tool(*arguments, "--steps", 2)
    # The third step takes v beyond the largest float32.
    mentions = ["diverged", "'v' holds infinities"]
    workspace.refused(*arguments, "--load", "checkpoint", mentions=mentions)
    state = workspace.merge("checkpoint")
    assert state["v"] == np.float32(-3e38)
    assert list(state["w"]) == [-np.inf, 1]


def test_a_forward_program_does_not_strip_a_checkpoint(workspace, exported):
    case = exported("tiny")
    data = workspace.write_tensors(case.data)
    training = workspace.compile(case.onnx, case.plan("", OPTIMIZERS["adamw"]))
    workspace.run(training, data, save="checkpoint")
    arguments = ("--data", data, "--load", "checkpoint", "--save", "checkpoint")
    workspace.refused("dist-run", workspace.compile(case.onnx), *arguments, mentions=["optimizer"])
    assert workspace.run(training, data, "--load", "checkpoint").metrics[0]["step"] == 2
