"""The generated kernels give PyTorch's values on the emulated GPU, and ptxas accepts them."""

import numpy as np
import pytest

import oracle
import ptxas
from bench import prepare
from bench.workloads import FINE_TUNED, WORKLOADS
from cases import OPTIMIZERS
from kernel_programs import BUILDERS, KernelProgram
from random_program import RandomProgram
from window_programs import WindowProgram

QUICK_SEEDS = 20
FULL_SEEDS = 300


def assemble(gpu, model, plan=None):
    """Returns the most bytes that any of its kernels spills."""
    kernels = gpu.new_path("kernels", ".ptx")
    gpu.compile(model, plan, "--kernels", kernels)
    return max(
        each.spilled_bytes
        for processor in ("sm_80", "sm_90")
        for each in ptxas.assemble(kernels, processor).values()
    )


@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", BUILDERS)
def test_kernels_match_pytorch(gpu, name, element):
    program = KernelProgram(name, element)
    oracle.assert_program_matches(gpu.run_mlir(program.text, program.inputs), program)


def test_sums_that_share_a_kernel_match_pytorch_on_the_cpu_too(workspace):
    program = KernelProgram("sums", "f32")
    oracle.assert_program_matches(workspace.run_mlir(program.text, program.inputs), program)


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_fallback_matmuls_match_pytorch(gpu, element):
    gpu.emulate(fault="decline-matmul")
    program = KernelProgram("matmuls", element)
    oracle.assert_program_matches(gpu.run_mlir(program.text, program.inputs), program)


def test_a_maximum_keeps_nan(gpu):
    text = """func.func @main() {
      %x = nn.input "x" : tensor<3x700xf32>
      %largest = nn.reduce max %x over [1] : tensor<3x700xf32> -> tensor<3xf32>
      nn.output "largest" %largest : tensor<3xf32>
      return
    }"""
    x = np.full((3, 700), -np.inf, np.float32)
    x[1, 650], x[2, 333] = np.nan, -5
    np.testing.assert_array_equal(gpu.run_mlir(text, {"x": x})["largest"], [-np.inf, np.nan, -5])


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK_SEEDS),
        *(pytest.param(seed, marks=pytest.mark.full) for seed in range(QUICK_SEEDS, FULL_SEEDS)),
    ],
)
def test_random_program_matches_pytorch(gpu, seed):
    program = RandomProgram(seed, "f32" if seed % 2 else "f64")
    gpu.emulate(seed=seed, gpus=16)  # Some of the meshes have over 8 ranks.
    oracle.assert_program_matches(gpu.run_mlir(program.text, program.inputs), program)


def test_ptxas_assembles_a_training_step(gpu, exported):
    case = exported("gpt-small")
    assert assemble(gpu, case.onnx, case.plan("tp=2", OPTIMIZERS["adamw"])) == 0


@pytest.mark.full
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", BUILDERS)
def test_ptxas_assembles_each_kind_of_kernel(gpu, name, element):
    assemble(gpu, gpu.write("model", ".mlir", KernelProgram(name, element).text))


@pytest.mark.full
@pytest.mark.parametrize("element", ["f32", "f64"])
def test_ptxas_assembles_convolutions_and_pools(gpu, element):
    assemble(gpu, gpu.write("model", ".mlir", WindowProgram.drawn(0, element).text))


@pytest.mark.full
@pytest.mark.parametrize("name", [n for n in WORKLOADS if WORKLOADS[n].model not in FINE_TUNED])
def test_the_benchmarks_kernels_do_not_spill(gpu, name):
    prepare.write_model(WORKLOADS[name], gpu.folder)
    model, *with_plan = prepare.compiler_arguments(WORKLOADS[name], gpu.folder)
    assert assemble(gpu, model, with_plan[-1].read_text() if with_plan else None) == 0
