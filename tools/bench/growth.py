"""Makes a job ten times as large in one way, and shows how much more each of its phases costs.

The models are narrow, so that the arithmetic hides no cost that grows faster than it does.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.scale import Cost, compile_model, cost_of, write_model
from devtool.host import build_dir

NAME = "growth"
FACTOR = 10
SEQUENCE, VOCABULARY = 16, 64
_GPT = f"gpt --width 32 --heads 4 --vocabulary {VOCABULARY} --sequence {SEQUENCE} --precision f32"


class Job(NamedTuple):
    """The numbers in braces grow. `flags` are those of examples/large_models.py."""

    flags: str
    schedule: str = "1f1b"
    steps: str = "10"


JOBS = {
    "12 layers": Job("--layers {12} --batch 8 --dp 2 --tp 2"),
    "12 layers, ZeRO 3, recomputed": Job("--layers {12} --batch 8 --dp 2 --zero 3 --recompute"),
    "12 layers, pipelined": Job("--layers {12} --batch 8 --pp 2 --micro-batches 4", "zb-h1"),
    "32 micro-batches, 1f1b": Job("--layers 4 --batch {32} --pp 4 --micro-batches {32}"),
    "32 micro-batches, auto": Job("--layers 4 --batch {32} --pp 4 --micro-batches {32}", "auto"),
    "8 ranks, dp": Job("--layers 2 --batch {16} --dp {8}"),
    "8 ranks, ZeRO 3": Job("--layers 2 --batch {16} --dp {8} --zero 3"),
    "4 stages": Job("--layers {4} --batch 64 --pp {4} --micro-batches 64"),
    "500 shuffled batches": Job("--layers 1 --batch 8 --dp 2", steps="{500}"),
}


def _grown(text: str, factor: int) -> str:
    return re.sub(r"\{(\d+)\}", lambda match: str(int(match[1]) * factor), text)


def phases(job: Job, factor: int, folder: Path) -> dict[str, Cost]:
    flags, steps = _grown(job.flags, factor), int(_grown(job.steps, factor))
    costs = {"trace": write_model(f"{_GPT} {flags}", folder)}
    plan = folder / "plan.txtpb"
    plan.write_text(plan.read_text().replace('"1f1b"', f'"{job.schedule}"'))
    costs["compile"] = compile_model(folder, "cpu")
    batch = int(re.findall(r"--batch (\d+)", flags)[0])
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(batch * steps, SEQUENCE))
    np.savez(folder / "data.npz", x=tokens, y=tokens)
    command: list[str | Path] = [build_dir() / "bin" / "dist-run", folder / "program"]
    command += ["--data", folder / "data.npz", "--shuffle", "1", "--steps", str(steps)]
    costs["run"] = cost_of([*command, "--save", folder / "checkpoint"])
    return costs


def measure(folder: Path, rounds: int) -> str:
    lines = [f"{'From':32}{'phase':8}{'CPU s':>15}{'growth':>8}{'MB':>13}{'growth':>8}"]
    for number, (name, job) in enumerate(JOBS.items()):
        small, large = (
            [phases(job, factor, folder / f"{number}-{factor}-{turn}") for turn in range(rounds)]
            for factor in (1, FACTOR)
        )
        for phase in small[0]:
            a, b = (Cost.median([turn[phase] for turn in turns]) for turns in (small, large))
            lines.append(
                f"{name:32}{phase:8}{a.cpu_seconds:8.2f}{b.cpu_seconds:7.2f}"
                f"{b.cpu_seconds / a.cpu_seconds:8.1f}{a.peak_bytes / 1e6:7.0f}"
                f"{b.peak_bytes / 1e6:6.0f}{b.peak_bytes / a.peak_bytes:8.1f}"
            )
    return "\n".join([*lines, f"Each job grows {FACTOR} times, so no phase should grow more."])
