import functools

import pytest

from cases import OPTIMIZERS, exporter
from harness import GpuWorkspace


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """`exported(NAME)` is that case of cases.py. Tests share it, so they must not change it."""
    return exporter(tmp_path_factory.mktemp("exports"))


@pytest.fixture(scope="session")
def reference(exported):
    """`reference(CASE, OPTIMIZER)` is PyTorch's float64 run. Only the last one is kept."""

    @functools.lru_cache(maxsize=1)
    def trained(name, optimizer):
        return exported(name).reference(OPTIMIZERS[optimizer])

    return trained


@pytest.fixture(scope="session")
def gpu_gpt(exported, tmp_path_factory):
    """A case, and the CUDA program that trains it with clipped AdamW under dp=2, tp=2."""
    case = exported("gpt-small")
    gpu = GpuWorkspace(tmp_path_factory.mktemp("gpt"))
    return case, gpu.compile(case.onnx, case.plan("dp=2, tp=2", OPTIMIZERS["adamw"]))
