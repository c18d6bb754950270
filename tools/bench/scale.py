"""Times the compiler on large models, and as the ranks and the layers grow."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from devtool.host import ROOT, build_dir

NAME = "scale"
_LLAMA_ZERO = "llama --zero 3 --recompute"
_LLAMA_PIPELINE = "llama --zero 1 --micro-batches 64 --virtual-stages 2"
_SMALL_GPT = "gpt --width 384 --heads 6 --vocabulary 4096 --sequence 128 --batch 8 --dp 2"
# Each pair is one model at two scales, as flags of examples/large_models.py.
PAIRS = {
    "Llama-70B, ZeRO 3": {
        "dp=4, tp=2": f"{_LLAMA_ZERO} --dp 4 --tp 2",
        "dp=128, tp=8": f"{_LLAMA_ZERO} --dp 128 --tp 8",
    },
    "Llama-70B, pipeline": {
        "pp=2, dp=2, tp=2": f"{_LLAMA_PIPELINE} --pp 2 --dp 2 --tp 2",
        "pp=8, dp=16, tp=8": f"{_LLAMA_PIPELINE} --pp 8 --dp 16 --tp 8",
    },
    "Small GPT, dp=2": {
        "4 layers": f"{_SMALL_GPT} --precision f32 --layers 4",
        "40 layers": f"{_SMALL_GPT} --precision f32 --layers 40",
    },
}
# A child's peak memory counts its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
run = subprocess.run(sys.argv[1:], capture_output=True, text=True)
if run.returncode != 0:
    sys.exit(run.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float

    @staticmethod
    def median(costs: Sequence[Cost]) -> Cost:
        return Cost(*map(statistics.median, zip(*costs, strict=True)))


def cost_of(command: Sequence[str | Path], **variables: str) -> Cost:
    metered = [sys.executable, "-c", _METER, *command]
    figures = subprocess.check_output(metered, env=os.environ | variables, text=True)
    return Cost(*map(float, figures.split()))


def write_model(flags: str, folder: Path) -> Cost:
    script = ROOT / "examples" / "large_models.py"
    command = [sys.executable, str(script), *flags.split(), "-o", str(folder)]
    return cost_of(command, PYTHONPATH=str(build_dir() / "python"))


def compile_model(folder: Path, target: str) -> Cost:
    """With the report, for a preset cluster so that nothing is calibrated."""
    tool = str(build_dir() / "bin" / "dist-compile")
    command: list[str | Path] = [tool, folder / "model.mlir", "--plan", folder / "plan.txtpb"]
    command += [
        "--target",
        target,
        "--cluster",
        "h100",
        "-o",
        folder / "program",
        "--report",
        folder / "report.json",
    ]
    return cost_of(command)


def measure(folder: Path, rounds: int) -> str:
    has_toolkit = (build_dir() / "lib" / "emulator").exists()
    lines = [f"{'Compiling':42}{'target':>7}{'seconds':>9}{'CPU s':>9}{'MB':>7}{'growth':>8}"]
    for model, cases in PAIRS.items():
        for number, flags in enumerate(cases.values()):
            write_model(flags, folder / str(number))
        for target in ("cpu", "cuda") if has_toolkit else ("cpu",):
            turns = [[compile_model(folder / n, target) for n in "01"] for _ in range(rounds)]
            costs = [Cost.median(column) for column in zip(*turns, strict=True)]
            for case, cost in zip(cases, costs, strict=True):
                lines.append(
                    f"{f'{model}: {case}':42}{target:>7}{cost.seconds:9.2f}{cost.cpu_seconds:9.2f}"
                    f"{cost.peak_bytes / 1e6:7.0f}{cost.cpu_seconds / costs[0].cpu_seconds:8.2f}"
                )
    return "\n".join([*lines, "The growth is in CPU time, over the first row of the pair."])
