"""A step on the CPU takes no memory from the heap."""

import re
from pathlib import Path

import pytest

from cases import OPTIMIZERS
from harness import TOOLS

pytestmark = pytest.mark.skipif(
    "avx2" not in Path("/proc/cpuinfo").read_text(), reason="oneDNN would multiply, and allocates"
)

FEW, MANY = 20, 220


def allocations(workspace, program, data, steps):
    """Counts the calls of a whole run."""
    workspace.variables["LD_PRELOAD"] = str(TOOLS.parent / "lib" / "libtest_allocations.so")
    text = workspace.warnings("dist-run", program, "--data", data, "--threads", 2, "--steps", steps)
    return int(re.search(r"allocations: (\d+)", text)[1])


@pytest.mark.parametrize(
    ("name", "mesh", "more"),
    [
        ("gpt-small", "dp=2, tp=2", ""),
        ("gpt-small", "", 'precision: "bf16"'),
        ("cnn", "", ""),
    ],
    ids=["collectives", "bfloat16", "convolutions"],
)
def test_more_steps_allocate_no_more(workspace, exported, name, mesh, more):
    # With 16-bit instructions too, the products would be oneDNN's.
    workspace.variables["MESHWRIGHT_MAX_ISA"] = "avx2"
    case = exported(name)
    program = workspace.compile(case.onnx, case.plan(mesh, OPTIMIZERS["adamw"]) + more)
    data = workspace.write_tensors(case.data)
    few, many = (allocations(workspace, program, data, steps) for steps in (FEW, MANY))
    assert few > 0
    # The progress line is written now and then.
    assert many - few < (MANY - FEW) / 4
