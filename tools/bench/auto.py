"""Times the plans that `auto` finds beside the hand-written ones, and checks them with PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import filecmp
import json
import math
import statistics
import subprocess
import time
from pathlib import Path

import torch
from safetensors.torch import load_file

from bench import prepare
from bench.processes import BenchError
from bench.systems import OurRun, compile_program
from bench.workloads import DATA_FILE, LEARNING_RATE, RANKS, WEIGHTS_FILE, WORKLOADS, Workload
from devtool.host import build_dir

NAME = "auto"
HAND_WRITTEN = {
    "gpt": ("dp", "tp", "zero3", "pp"),
    "wide": ("dp", "tp"),
    "pinn": ("dp",),
    "alexnet": ("dp", "pp"),
    "gpt2": ("dp", "zero3"),
}
CHECKED_STEPS = 3
TURN_SECONDS = 0.5


def workload_of(model: str, axis: str) -> Workload:
    like = WORKLOADS.get(f"{model}-{axis}") or next(
        w for w in WORKLOADS.values() if w.model == model
    )
    return dataclasses.replace(like, axis=axis)


def search(workload: Workload, folder: Path) -> tuple[str, float]:
    """Writes `folder / "program"`. Gives the winner's summary, and the seconds that it took."""
    model = prepare.compiler_arguments(workload, prepare.cached_model(workload), folder)[0]
    # The pinn's file has its own optimizer.
    text = "" if workload.model == "pinn" else prepare.training(workload)
    (folder / "auto.txtpb").write_text(f"auto {{ ranks: {RANKS} }}\n{text}")
    command = [build_dir() / "bin" / "dist-compile", model, "--plan", folder / "auto.txtpb"]
    command += ["-o", folder / "program", "--report", folder / "report.json"]
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - start
    report = json.loads((folder / "report.json").read_text())
    return report["search"]["finalists"][0]["summary"], seconds


def pytorch_losses(workload: Workload) -> list[float]:
    folder, module = prepare.cached_model(workload), prepare.make_module(workload)
    module.load_state_dict(load_file(folder / WEIGHTS_FILE), strict=False)
    data = {
        name: rows.chunk(workload.batches) for name, rows in load_file(folder / DATA_FILE).items()
    }
    optimizer = torch.optim.AdamW(module.parameters(), lr=LEARNING_RATE, fused=True)
    losses = []
    for step in range(CHECKED_STEPS):
        optimizer.zero_grad()
        loss = module(*(data[name][step % workload.batches] for name in "xy"))
        loss.backward()
        if workload.clip_norm:
            torch.nn.utils.clip_grad_norm_(module.parameters(), workload.clip_norm)
        optimizer.step()
        losses.append(loss.item())
    return losses


def time_in_turns(workload: Workload, programs: dict[str, Path], rounds: int) -> dict[str, float]:
    """Each program's median step. Their first losses must be PyTorch's."""
    data, expected = prepare.cached_model(workload) / DATA_FILE, pytorch_losses(workload)
    runs = {name: OurRun(path, data, under_mpi=False) for name, path in programs.items()}
    times: dict[str, list[float]] = {name: [] for name in runs}
    with contextlib.ExitStack() as stack:
        for name, run in runs.items():
            stack.callback(lambda run=run: run.child and run.child.end())  # type: ignore[misc]
            first = run.run(CHECKED_STEPS)
            pairs = zip(first.losses, expected, strict=False)
            if not all(math.isclose(a, b, rel_tol=workload.loss_tolerance) for a, b in pairs):
                raise BenchError(f"{name}'s losses are {first.losses}, and PyTorch's {expected}")
        count = math.ceil(1000 * TURN_SECONDS / first.ms[-1])
        for _ in range(rounds if len(runs) > 1 else 0):
            for name, run in runs.items():
                times[name] += run.run(count).ms
    return {name: statistics.median(each or [math.nan]) for name, each in times.items()}


def compare(model: str, folder: Path, rounds: int) -> str:
    programs = {}
    for axis in (NAME, *HAND_WRITTEN[model]):
        (folder / axis).mkdir(parents=True)
        programs[axis] = folder / axis / "program"
        if axis != NAME:
            compile_program(workload_of(model, axis), folder / axis)
    summary, seconds = search(workload_of(model, NAME), folder / NAME)
    # A hand-written plan that gives the same program needs no time of its own.
    same = [
        a for a in HAND_WRITTEN[model] if filecmp.cmp(programs[a], programs[NAME], shallow=False)
    ]
    distinct = {axis: path for axis, path in programs.items() if axis not in same}
    times = time_in_turns(workload_of(model, NAME), distinct, rounds)
    times |= dict.fromkeys(same, times[NAME])
    best = min(HAND_WRITTEN[model], key=times.__getitem__)
    ratio = 1 if best in same else times[NAME] / times[best]
    figures = f"{seconds:9.1f}{times[NAME]:9.4g}{times[best]:9.4g}{best:>7}{ratio:7.2f}"
    return f"{model:9}{figures}  {summary}" + "".join(f", the same program as {a}" for a in same)


def measure(folder: Path, rounds: int) -> str:
    headings = (
        f"{'model':9}{'search s':>9}{'auto ms':>9}{'hand ms':>9}{'best':>7}{'ratio':>7}  plan"
    )
    return "\n".join([headings, *(compare(name, folder / name, rounds) for name in HAND_WRITTEN)])
