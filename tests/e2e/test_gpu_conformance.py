"""Runs gpu_conformance, the suites of the CUDA device and of NCCL, on the emulated GPU."""

import re
import shutil
from pathlib import Path

import pytest

full = pytest.mark.full


def conform(gpu, tests="*"):
    """Returns the numbers of tests that passed and that were skipped."""
    output = gpu.tool("gpu_conformance", f"--gtest_filter={tests}")
    found = [re.search(rf"\[ +{word} +\] (\d+) tests?", output) for word in ("PASSED", "SKIPPED")]
    passed, skipped = (int(match[1]) if match else 0 for match in found)
    assert passed > 0, output
    return passed, skipped


@pytest.mark.parametrize(
    ("backend", "seed"),
    [("Graphs", 1), ("Streams", 2)] + [pytest.param("*", seed, marks=full) for seed in range(3, 6)],
)
def test_conformance(gpu, backend, seed):
    gpu.emulate(seed=seed)
    assert conform(gpu, f"GpuErrors.*:*/{backend}")[1] == 0


@full
def test_large_copies(gpu):
    conform(gpu, "GpuCopies.*")


def test_one_gpu_skips_only_what_needs_more(gpu):
    gpu.emulate(gpus=1)
    passed, skipped = conform(gpu, "*Communicator*/Graphs:*Timeout*/Graphs")
    assert passed == 1
    assert skipped > 0


def test_a_declined_matmul_runs_its_kernel(gpu):
    gpu.emulate(fault="decline-matmul")
    conform(gpu, "*WhetherOrNotTheLibraryDeclines*")


def test_the_stub_of_the_toolkit_is_not_taken_for_a_driver(gpu):
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    stub = next(nvcc.parents[1].glob("lib*/stubs/libcuda.so"), None)
    if stub is None:
        pytest.skip("the toolkit has no stub driver")
    (gpu.folder / "libcuda.so.1").symlink_to(stub)
    gpu.variables["LD_LIBRARY_PATH"] = str(gpu.folder)
    message = gpu.refused("gpu_conformance", mentions=["stub, not a driver", "--target cpu"])
    assert len(message.splitlines()) == 1


def test_no_visible_gpu_names_the_variable(gpu):
    gpu.variables["CUDA_VISIBLE_DEVICES"] = ""
    gpu.refused("gpu_conformance", mentions=["needs an NVIDIA GPU", "CUDA_VISIBLE_DEVICES=''"])
