"""How good the plans of `auto` are: against every small plan, and against experts' large ones."""

import itertools
import math
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from auto_support import GIB, TRAIN, auto, mlp, peak_bytes, search
from harness import ROOT, TOOLS
from usage import usage_of

pytestmark = pytest.mark.full
# The search prefers a plainer plan that is this much slower.
TOLERANCE = 1.002
SPECS = ("_, _", "a, _", "_, a")


def every_plan(batch):
    """For two weights on two ranks. It knows nothing of what the search tries."""
    counts = [count for count in range(1, batch + 1) if batch % count == 0 and count <= 8]
    for specs in itertools.product(SPECS, repeat=3):
        rules = zip(("x", "layers.0.weight", "layers.1.weight"), specs, strict=True)
        layout = 'mesh: "a=2"' + "".join(f'shard {{ match: "{n}" spec: "{s}" }}' for n, s in rules)
        yield layout
        if specs == ("a, _", "_, _", "_, _"):
            for stage, count in itertools.product(range(4), (1, 2)):
                yield layout + f"zero {{ stage: {stage} }} pipeline {{ micro_batches: {count} }}"
    for schedule, count in itertools.product(("fthenb", "1f1b", "zb-h1", "zb-h2"), counts):
        yield f'mesh: "a=2" pipeline {{ axis: "a" schedule: "{schedule}" micro_batches: {count} }}'


@pytest.mark.parametrize(
    ("batch", "widths", "cluster"),
    [
        (8, [64, 8192, 64], ""),
        (2048, [16, 64, 16], ""),
        (64, [2048, 64, 2048], ""),
        (4, [8, 8, 8], ""),
        (4096, [4096, 4096, 4096], 'cluster: "a100"'),
    ],
)
def test_the_search_equals_enumeration(workspace, batch, widths, cluster):
    model = mlp(workspace, batch, widths)
    reports = [workspace.report(model, TRAIN + cluster + plan) for plan in every_plan(batch)]

    def fastest(limit):
        return min(r["predicted_step_ms"] for r in reports if peak_bytes(r) <= limit)

    found = search(workspace, model, auto(2) + TRAIN + cluster).report
    assert found["predicted_step_ms"] <= fastest(math.inf) * TOLERANCE
    limit = min(map(peak_bytes, reports))
    found = search(workspace, model, auto(2) + TRAIN + cluster + f" memory_gib: {limit / GIB}")
    assert peak_bytes(found.report) <= limit
    assert found.report["predicted_step_ms"] <= fastest(limit) * TOLERANCE


def resident_bytes(workspace, program, data):
    flags = ("--data", workspace.write_tensors(data), "--steps", 2)
    return usage_of(workspace, "dist-run", program, *flags).peak_bytes


def test_the_measured_peak_fits_a_tight_limit(workspace):
    small = search(workspace, mlp(workspace, 2, [8, 8]), auto(2, 1) + TRAIN)
    # The process's own code, and the libraries' scratch space.
    own = resident_bytes(workspace, small.program, {"x": np.ones((2, 8), np.float32)}) + (16 << 20)
    model, data = mlp(workspace, 4096, [8, *[512] * 24]), {"x": np.ones((4096, 8), np.float32)}
    plan, limit = auto(2) + TRAIN + "pipeline { micro_batches: 1 }", 0.1
    free = search(workspace, model, plan)
    assert resident_bytes(workspace, free.program, data) > own + 2 * limit * GIB
    tight = search(workspace, model, plan + f" memory_gib: {limit}")
    assert peak_bytes(tight.report) <= limit * GIB
    assert resident_bytes(workspace, tight.program, data) <= own + 2 * limit * GIB


def test_llama_on_1024_gpus_beats_the_usual_layouts(gpu):
    script = [sys.executable, ROOT / "examples" / "large_models.py", "llama", "-o", gpu.folder]
    variables = {**os.environ, "PYTHONPATH": str(TOOLS.parent / "python")}
    model, cluster, usual = gpu.folder / "model.mlir", 'cluster: "h100"\n', []
    for flags in (
        "--dp 128 --tp 8 --zero 3 --recompute",
        "--pp 4 --dp 32 --tp 8 --zero 1 --micro-batches 32 --virtual-stages 4",
    ):
        subprocess.run([*script, *flags.split()], env=variables, check=True)
        usual.append(gpu.report(model, cluster + (gpu.folder / "plan.txtpb").read_text()))
    settings = re.findall(r"(?m)^(?:optimizer|precision).*\n", usual[0]["plan"])
    found = search(gpu, model, auto(1024) + cluster + "".join(settings)).report
    assert peak_bytes(found) <= 80 * GIB
    assert found["predicted_step_ms"] <= min(each["predicted_step_ms"] for each in usual)
    assert found["plan"].count("\n") < 20
