import ctypes
import sys

import pytest

from harness import EMULATOR, TOOLS

sys.path.insert(0, str(TOOLS.parent / "python"))
pytest.register_assert_rewrite("support")

import meshwright as mw  # noqa: E402


@pytest.fixture(autouse=True)
def _defaults():
    mw.manual_seed(0)
    mw.set_default_dtype("float32")
    mw.set_mesh(None)


@pytest.fixture
def target(request):
    """Parametrized indirectly. For "cuda", this process loads the emulated GPU's libraries."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        for library in EMULATOR.glob("*.so.*"):
            ctypes.CDLL(str(library))
    return request.param
