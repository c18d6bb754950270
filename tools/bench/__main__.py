"""Gives the three systems their turns and prints the table. Run it with `tools/dev bench`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import checkpoints, prepare
from bench.workloads import DATA_FILE, RANKS, WORKLOADS, Turn, Workload
from devtool.host import build_dir

OURS = "Meshwright"
PEERS = {"PyTorch": "bench.torch_peer", "JAX": "bench.jax_peer"}
SYSTEMS = [OURS, *PEERS]
# Not a workload: it times the compiler alone.
MICRO_BATCHES = "micro-batches"
MICRO_BATCH_COUNTS = (8, 256)
# The later ones follow updates, so they also show that the optimizers agree.
CHECKED_LOSSES = 3
LOSS_TOLERANCE = 1e-4
HEADINGS = ["workload", *(f"{system} ms" for system in SYSTEMS), "speed-up", "range", "compile s"]


def execute(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        text = " ".join(map(str, command))
        sys.exit(f"{text}\nended with status {result.returncode}:\n{result.stderr}")


def pin_to_one_core_per_rank() -> list[int]:
    """Children inherit the choice. Two hardware threads of one core count once."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    chosen = list(cores.values() if len(cores) >= RANKS else os.sched_getaffinity(0))[:RANKS]
    os.sched_setaffinity(0, chosen)
    return chosen


def compile_program(workload: Workload, folder: Path) -> float:
    """Returns the seconds that it took."""
    arguments = prepare.compiler_arguments(workload, folder)
    start = time.perf_counter()
    execute(build_dir() / "bin" / "dist-compile", *arguments, "-o", folder / "program")
    return time.perf_counter() - start


def take_turn(system: str, workload: Workload, folder: Path) -> Turn:
    result = folder / "result"
    result.unlink(missing_ok=True)
    if system in PEERS:
        execute(sys.executable, "-m", PEERS[system], workload.name, folder, result)
        return Turn.read(result)
    flags: list[str | Path] = ["--data", folder / DATA_FILE, "--metrics", result]
    flags += ["--steps", str(workload.steps)]
    execute(build_dir() / "bin" / "dist-run", folder / "program", *flags)
    lines = [json.loads(line) for line in result.read_text().splitlines()]
    return Turn([line["loss"] for line in lines], [line["step_ms"] for line in lines])


def peers_of(workload: Workload) -> list[str]:
    """JAX has no pipeline of its own."""
    return [peer for peer in PEERS if workload.axis != "pp" or peer != "JAX"]


def check_same_model(workload: Workload, turns: dict[str, Turn]) -> None:
    ours = turns[OURS].losses[:CHECKED_LOSSES]
    for peer in peers_of(workload):
        theirs = turns[peer].losses[:CHECKED_LOSSES]
        pairs = zip(ours, theirs, strict=True)
        if not all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in pairs):
            sys.exit(f"{workload.name}: our first losses are {ours}, and {peer}'s {theirs}")


def measure(workload: Workload, folder: Path, rounds: int) -> list[str]:
    """Returns the workload's row of the table."""
    compile_seconds = []
    systems = [OURS, *peers_of(workload)]
    medians: dict[str, list[float]] = {system: [] for system in systems}
    for index in range(rounds):
        compile_seconds.append(compile_program(workload, folder))
        first = index % len(systems)
        order = systems[first:] + systems[:first]
        turns = {system: take_turn(system, workload, folder) for system in order}
        check_same_model(workload, turns)
        for system, turn in turns.items():
            medians[system].append(turn.median_ms(workload))

    step_ms = {system: statistics.median(values) for system, values in medians.items()}
    faster = min(peers_of(workload), key=step_ms.__getitem__)
    by_round = [theirs / ours for theirs, ours in zip(medians[faster], medians[OURS], strict=True)]
    return [
        workload.name,
        *(f"{step_ms[system]:.4g}" if system in step_ms else "-" for system in SYSTEMS),
        f"{step_ms[faster] / step_ms[OURS]:.2f}",
        f"{min(by_round):.2f}-{max(by_round):.2f}",
        f"{statistics.median(compile_seconds):.2f}",
    ]


def compare_micro_batch_counts(folder: Path, rounds: int) -> str:
    workload = dataclasses.replace(WORKLOADS["gpt-pp"], batch=max(MICRO_BATCH_COUNTS), batches=1)
    prepare.write_model(workload, folder)
    few, many = (dataclasses.replace(workload, micro_batches=n) for n in MICRO_BATCH_COUNTS)
    times = [[compile_program(each, folder) for each in (few, many)] for _ in range(rounds)]
    short, long = map(statistics.median, zip(*times, strict=True))
    return (
        f"Compiling {workload.name} takes {short:.2f} s with {few.micro_batches} micro-batches, "
        f"and {long:.2f} s with {many.micro_batches}: {long / short:.2f} times as long."
    )


def print_row(cells: list[str]) -> None:
    print(f"{cells[0]:15}" + "".join(f"{cell:>15}" for cell in cells[1:]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench")
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("workloads", nargs="*")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; it must be at least 1")
    selected: dict[str, Workload] = {}
    names = [*WORKLOADS, MICRO_BATCHES, checkpoints.NAME]
    words = options.workloads or names
    for word in words:
        matches = {name: w for name, w in WORKLOADS.items() if word in (name, w.model)}
        if not matches and word not in names:
            parser.error(f"there is no workload '{word}'; choose from {', '.join(names)}")
        selected |= matches

    print(f"Median step on CPUs {pin_to_one_core_per_rank()}, in {options.rounds} round(s).")
    print("The speed-up is the faster peer's time over ours; its range is over the rounds.\n")
    print_row(HEADINGS)
    with tempfile.TemporaryDirectory() as scratch:
        for workload in selected.values():
            folder = Path(scratch) / workload.model
            if not folder.exists():
                folder.mkdir()
                prepare.write_model(workload, folder)
            print_row(measure(workload, folder, options.rounds))
        if MICRO_BATCHES in words:
            print(f"\n{compare_micro_batch_counts(Path(scratch), options.rounds)}")
        if checkpoints.NAME in words:
            print(f"\n{checkpoints.measure(Path(scratch) / checkpoints.NAME, options.rounds)}")


if __name__ == "__main__":
    main()
