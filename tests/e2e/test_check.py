"""dist-run --check."""

import struct

import numpy as np
import pytest

import oracle
from cases import LOSS, OPTIMIZERS
from harness import ROOT, crc32c
from state_models import stack, stack_data, stack_plan
from test_launchers import Launched, mpirun

full = pytest.mark.full
PIPELINE = 'pipeline { axis: "pp" micro_batches: 2 }\n'
ZERO = 'zero { axis: "dp" stage: 3 }\n'
SPLIT = 'mesh: "dp=2" shard { match: "x" spec: "dp" }\n' + LOSS + "optimizer { sgd { lr: 0.5 } }"
# Its sum is 2, but each half's is rounded to a multiple of 8.
CANCELLING = {"x": np.array([1e8, 1, -1e8, 1], np.float32)}
DAMAGED = "all values inside the model agree"

SUM_IN_FORWARD = """func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %w = nn.parameter "w" init(dense<1.0> : tensor<f32>) : tensor<f32>
  %a = nn.tanh %w : tensor<f32>
  %s = nn.reduce sum %x over [0] {nn.name = "total"} : tensor<4xf32> -> tensor<f32>
  %b = nn.add %s, %a : tensor<f32>
  %loss = nn.mul %b, %b : tensor<f32>
  nn.output "loss" %loss : tensor<f32>
  return
}"""
SUM_IN_BACKWARD = """func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %w = nn.parameter "w" init(dense<0.0> : tensor<f32>) : tensor<f32>
  %a = nn.tanh %w : tensor<f32>
  %all = nn.broadcast %a [] : tensor<f32> -> tensor<4xf32>
  %terms = nn.mul %all, %x : tensor<4xf32>
  %loss = nn.reduce sum %terms over [0] : tensor<4xf32> -> tensor<f32>
  nn.output "loss" %loss : tensor<f32>
  return
}"""
PEAKS = """#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4xf32>
  %loss = dist.local_map %x : tensor<4xf32> out [#dist.sharding<#mesh, [], partial avg dp>]
      -> tensor<f32> {
  ^piece(%mine: tensor<2xf32>):
    %peak = nn.reduce max %mine over [0] : tensor<2xf32> -> tensor<f32>
    dist.yield %peak : tensor<f32>
  }
  nn.output "loss" %loss : tensor<f32>
  return
}"""


def compiled(workspace, text, plan, *flags):
    (workspace.folder / "model.mlir").write_text(text)
    return workspace.compile("model.mlir", plan, *flags)


def passes(workspace, program, data, *flags, steps=3):
    data = workspace.write_tensors(data)
    log = workspace.warnings(
        "dist-run", program, "--data", data, "--steps", steps, "--check", *flags
    )
    assert f"{steps} steps match the program for one rank" in log
    return log


def fails(workspace, program, data, *mentions):
    flags = ("--data", workspace.write_tensors(data), "--check", "--save", "saved")
    return workspace.refused("dist-run", program, *flags, mentions=mentions)


def stack_program(workspace, mesh, more=""):
    text = stack(layers=2, width=8, hidden=6, rows=4)
    return compiled(workspace, text, stack_plan(mesh, more)), stack_data(8, 4)


def test_a_checked_run_gives_the_same_bits(workspace):
    program, data = stack_program(workspace, "pp=2, dp=2, tp=2", ZERO)
    workspace.run(program, data, "--shuffle", 1, steps=2, save="early")
    runs = [
        workspace.train(program, data, "--load", "early", *flags, steps=4)
        for flags in ((), ("--check",))
    ]
    oracle.assert_identical(*runs)
    runs = [workspace.run(program, data, "--eval", *flags, steps=3) for flags in ((), ("--check",))]
    oracle.assert_identical(*runs)


@full
@pytest.mark.parametrize(
    ("name", "mesh", "optimizer", "more"),
    [
        ("gpt-uneven", "pp=2, dp=2, tp=2", "adamw", PIPELINE + ZERO),
        ("gpt-even", "dp=2, tp=2", "adamw", 'precision: "bf16"'),
        ("gpt-even", "dp=2, tp=2", "adamw", 'precision: "f16"' + ZERO),
        ("gpt-even", "tp=4", "sgd", 'recompute: "blocks.*"'),
        ("gpt-even", "tp=2", "momentum", 'precision: "bf16"'),
        ("gpt-sparse", "dp=2, tp=2", "cosine", ""),
        ("gpt-even", "dp=2", "adamw", 'pipeline { micro_batches: 2 loss: "sum" }'),
        ("gpt-real", "dp=2, tp=2", "adamw", ""),
        ("gpt-real", "tp=2", "adamw", 'precision: "bf16"'),
        ("wide", "dp=2, tp=2", "adamw", 'zero { axis: "dp" stage: 1 }'),
        ("cnn", "dp=3", "momentum", ""),
        ("tiny", "", "sgd", "auto { ranks: 2 }"),
    ],
)
def test_a_sound_plan_passes(workspace, exported, name, mesh, optimizer, more):
    case = exported(name)
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS[optimizer]) + more)
    passes(workspace, program, case.data)


def test_a_model_with_its_own_marks_and_derivatives_passes(workspace):
    draws = np.random.default_rng(0)
    shapes = {"x": (8, 4), "y": (8,), "up": (16, 4), "down": (16,)}
    arrays = {name: draws.random(shape, np.float32) / 4 for name, shape in shapes.items()}
    program = workspace.compile(ROOT / "examples/mlp.mlir")
    passes(workspace, program, arrays, "--load", workspace.write_tensors(arrays))


def test_a_local_map_keeps_its_pieces(workspace):
    log = passes(workspace, compiled(workspace, PEAKS, None), {"x": np.float32([1, 4, 2, 8])})
    assert "loss 6 " in log
    assert "local_map" in log


def check_the_sum_is_named(workspace):
    program = compiled(workspace, SUM_IN_FORWARD, SPLIT)
    passes(workspace, program, {"x": np.float32([1, 2, 3, 4])})
    first = "the first value that differs is the result of nn.reduce ('total') at model.mlir:5:"
    fails(workspace, program, CANCELLING, "step 1 differs", first, "it is 0, and on one rank 2:")
    return program


def test_the_first_value_that_differs_is_named(workspace):
    program = check_the_sum_is_named(workspace)
    passes(workspace, program, CANCELLING, "--check-tolerance", 1e9, steps=2)


@full
def test_under_mpirun(workspace):
    check_the_sum_is_named(Launched(workspace, *mpirun(2)))


def test_on_gpus(gpu):
    passes(gpu, *stack_program(gpu, "pp=2, dp=2", ZERO + 'precision: "bf16"'))
    check_the_sum_is_named(gpu)


@full
def test_a_gpt_on_gpus(gpu, gpu_gpt):
    case, program = gpu_gpt
    passes(gpu, program, case.data, steps=2)


def test_the_first_gradient_that_differs_is_named(workspace):
    first = "differs is the loss's gradient for the result of nn.tanh at model.mlir:4:"
    program = compiled(workspace, SUM_IN_BACKWARD, SPLIT)
    assert "the loss:" not in fails(workspace, program, CANCELLING, "the update of 'w'", first)


def raise_the_rate(program, rate):
    """By 3%, wherever the kernels hold it."""
    contents = program.read_bytes()
    (length,) = struct.unpack_from("<Q", contents, 16)
    code = sound = contents[40 : 40 + length]
    for form in "fd":
        code = code.replace(struct.pack(form, rate), struct.pack(form, 1.03 * rate))
    assert code != sound
    header = contents[:32] + struct.pack("<I", crc32c(code)) + contents[36:40]
    program.write_bytes(header + code + contents[40 + length :])


def test_a_damaged_update_is_found(workspace):
    program, data = stack_program(workspace, "dp=2")
    raise_the_rate(program, 0.01)
    fails(
        workspace, program, data, "the update of 'head': the relative difference is 0.03", DAMAGED
    )


@full
@pytest.mark.parametrize(("optimizer", "more"), [("sgd", ""), ("adamw", PIPELINE + ZERO)])
def test_no_sound_value_of_a_damaged_gpt_is_blamed(workspace, exported, optimizer, more):
    case, mesh = exported("gpt-uneven"), "pp=2, dp=2, tp=2" if more else "dp=2, tp=2"
    plan = case.layout(mesh) + LOSS + f"optimizer {{ {optimizer} {{ lr: 0.0123 }} }}" + more
    program = workspace.compile(case.onnx, plan)
    raise_the_rate(program, 0.0123)
    fails(workspace, program, case.data, "the update of '", DAMAGED)


@full
def test_what_cannot_be_checked_is_refused(workspace):
    fails(workspace, compiled(workspace, PEAKS, None, "--no-source"), CANCELLING, "--no-source")
    program = compiled(workspace, SUM_IN_FORWARD, SPLIT)
    fails(workspace, program, {"x": np.float32([1, np.nan, 1, 1])}, "input 'x'", "not finite")
    workspace.refused("dist-run", program, "--check", "--check-tolerance", "-1", mentions=["'-1'"])
    workspace.refused(
        "dist-compile", program, "--expose", "all", "-o", "variant", mentions=["'all'"]
    )


def test_the_source_is_a_small_part_of_a_program(workspace):
    rows = np.random.default_rng(0).random((64, 64), np.float32)
    text = f"""func.func @main() {{
      %w = nn.parameter "w" init(dense<{rows.tolist()}> : tensor<64x64xf32>) : tensor<64x64xf32>
      nn.output "w" %w : tensor<64x64xf32>
      return }}"""
    whole, bare = (compiled(workspace, text, None, *flags) for flags in ((), ("--no-source",)))
    assert 0 < whole.stat().st_size - bare.stat().st_size < rows.nbytes / 10
