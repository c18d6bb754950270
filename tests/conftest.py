import os
from pathlib import Path

import pytest

os.environ["MESHWRIGHT_CLUSTER"] = str(Path(__file__).resolve().parent / "two_cores.txtpb")
pytest.register_assert_rewrite("harness", "oracle")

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
