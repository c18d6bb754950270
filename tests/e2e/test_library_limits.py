"""Shapes and addresses at the edges of what GPUs, their libraries and 32-bit numbers can take."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import oracle
import ptxas
from window_programs import Problem, WindowProgram


def model(body):
    return f"func.func @main() {{\n{body}\nreturn\n}}\n"


def test_libraries_get_no_operand_at_an_odd_address(gpu):
    text = model("""
      %xs = nn.input "xs" : tensor<3x3x71xf32>
      %ws = nn.input "ws" : tensor<6x3x3xf32>
      %x = nn.slice %xs from [1, 0, 0] by [1, 1, 1] : tensor<3x3x71xf32> -> tensor<2x3x71xf32>
      %w = nn.slice %ws from [1, 0, 0] by [1, 1, 1] : tensor<6x3x3xf32> -> tensor<5x3x3xf32>
      %y = nn.conv %x, %w strides [1] dilations [1] padding [1]
          : tensor<2x3x71xf32>, tensor<5x3x3xf32> -> tensor<2x5x71xf32>
      nn.output "y" %y : tensor<2x5x71xf32>
      %a = nn.input "a" : tensor<16x16xf32>
      %biases = nn.input "biases" : tensor<17xf32>
      %bias = nn.slice %biases from [1] by [1] : tensor<17xf32> -> tensor<16xf32>
      %rows = nn.broadcast %bias [1] : tensor<16xf32> -> tensor<16x16xf32>
      %p = nn.dot "mk,kn->mn" %a, %a : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
      %z = nn.add %p, %rows : tensor<16x16xf32>
      nn.output "z" %z : tensor<16x16xf32>""")
    draw = np.random.default_rng(0)
    shapes = {"xs": (3, 3, 71), "ws": (6, 3, 3), "a": (16, 16), "biases": 17}
    data = {name: draw.integers(-9, 9, shape).astype("f") for name, shape in shapes.items()}
    found = gpu.run_mlir(text, data)
    x, w = torch.tensor(data["xs"][1:]), torch.tensor(data["ws"][1:])
    np.testing.assert_array_equal(found["y"], functional.conv1d(x.double(), w.double(), padding=1))
    np.testing.assert_array_equal(found["z"], data["a"] @ data["a"] + data["biases"][1:])


def test_dilated_volumes_have_gradients_on_the_gpu(gpu):
    sizes = [4, 5, 4], [4, 5, 4], [2, 3, 2], [1, 1, 1], [1, 2, 1], [0, 2, 0]
    program = WindowProgram([Problem("conv", *sizes)], "f32")
    oracle.assert_program_matches(gpu.run_mlir(program.text, program.inputs), program)


def joining(count):
    inputs = "\n".join(f'%x{n} = nn.input "x{n}" : tensor<1xf32>' for n in range(count))
    names, types = ", ".join(f"%x{n}" for n in range(count)), ", ".join(["tensor<1xf32>"] * count)
    return model(f"""{inputs}
      %y = nn.concat {names} along 0 : {types} -> tensor<{count}xf32>
      nn.output "y" %y : tensor<{count}xf32>""")


@pytest.mark.full
def test_a_kernel_with_too_many_operands_is_refused(gpu):
    path = gpu.write("model", ".mlir", joining(4095))
    mentions = [f"{path.name}:4097", "4096 tensors", "at most 4095"]
    gpu.refused("dist-compile", path, *gpu.target_flags, "-o", "program", mentions=mentions)


# A table of over 2^32 bytes is written, and then read by each kind of kernel.
ROWS, COLUMNS, MODULUS = 2**16 + 3, 2**16 + 16, 101
LARGE = f"""!table = tensor<{ROWS}x{COLUMNS}xi8>
!wide = tensor<{ROWS}x{COLUMNS}xi32>
!rows = tensor<{ROWS}xi8>
!columns = tensor<{COLUMNS}xi8>
!picked = tensor<3x{COLUMNS}xi8>
""" + model("""
  %r = nn.input "r" : !rows
  %c = nn.input "c" : !columns
  %ids = nn.input "ids" : tensor<3xi64>
  %down = nn.broadcast %r [0] : !rows -> !table
  %across = nn.broadcast %c [1] : !columns -> !table
  %table = nn.sub %down, %across : !table
  %picked = nn.gather %table[%ids] along 0 : !table, tensor<3xi64> -> !picked
  %of_rows = nn.reduce max %table over [1] : !table -> !rows
  %of_columns = nn.reduce max %table over [0] : !table -> !columns
  %of_all = nn.reduce min %table over [0, 1] : !table -> tensor<i8>
  nn.output "picked" %picked : !picked
  nn.output "of_rows" %of_rows : !rows
  nn.output "of_columns" %of_columns : !columns
  nn.output "of_all" %of_all : tensor<i8>""")


@pytest.mark.full
def test_the_cpu_reaches_past_four_billion_elements(workspace):
    draw = np.random.default_rng(0)
    r, c = (draw.integers(0, 50, size, np.int8) for size in (ROWS, COLUMNS))
    r[-1], r[-2] = 70, -60
    ids = np.array([ROWS - 1, 2**15 + 1, 0])
    found = workspace.run_mlir(LARGE, {"r": r, "c": c, "ids": ids})
    np.testing.assert_array_equal(found["picked"], r[ids, None] - c)
    np.testing.assert_array_equal(found["of_rows"], r - c.min())
    np.testing.assert_array_equal(found["of_columns"], 70 - c)
    assert found["of_all"] == -60 - c.max()


def test_kernels_of_that_size_assemble_for_every_gpu(gpu):
    kernels = gpu.new_path("kernels", ".ptx")
    gpu.compile(gpu.write("model", ".mlir", LARGE), None, "--kernels", kernels)
    for processor in ("sm_80", "sm_90", "sm_100", "sm_120"):
        assert ptxas.assemble(kernels, processor)


@pytest.mark.full
def test_a_convolution_of_over_two_billion_elements_goes_in_slices(workspace):
    length, stride = 2**27 + 2**20, 2**17
    x, y = f"tensor<17x1x{length}xf32>", f"tensor<17x2x{length // stride}xf32>"
    windows = f"strides [{stride}] dilations [1] padding [0]"
    text = model(f"""
      %samples = nn.input "samples" : tensor<17xf32>
      %w = nn.input "w" : tensor<2x1x3xf32>
      %x = nn.broadcast %samples [0] : tensor<17xf32> -> {x}
      %y = nn.conv %x, %w {windows} : {x}, tensor<2x1x3xf32> -> {y}
      %dw = nn.conv_weight %x, %y {windows} : {x}, {y} -> tensor<2x1x3xf32>
      nn.output "y" %y : {y}
      nn.output "dw" %dw : tensor<2x1x3xf32>""")
    samples, w = np.arange(17, dtype="f"), np.array([[[1, 0, 1]], [[2, -4, 1]]], "f")
    found = workspace.run_mlir(text, {"samples": samples, "w": w})
    sums = w.sum(2, keepdims=True)
    assert (found["y"] == samples[:, None, None] * sums[:, 0]).all()
    assert (found["dw"] == sums * (samples @ samples) * (length // stride)).all()
