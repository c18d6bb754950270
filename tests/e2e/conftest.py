import functools

import pytest

pytest.register_assert_rewrite("harness", "oracle")

from cases import OPTIMIZERS, exporter  # noqa: E402
from harness import GpuWorkspace, Workspace  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def gpu(tmp_path_factory):
    return GpuWorkspace(tmp_path_factory.mktemp("gpu"))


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
