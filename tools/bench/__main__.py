"""Prints the benchmark's table. Run it with `tools/dev bench`."""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import auto, checkpoints, growth, predictions, published, rows, scale, table
from bench.processes import BenchError, pin_to_one_core_per_rank
from bench.rows import Bench
from bench.table import Row
from bench.workloads import OTHER_SIZES, TOY, USUAL, WORKLOADS

Measure = Callable[[Bench], Row]
ROWS: dict[str, Measure] = {
    **{name: functools.partial(Bench.speed_up, name=name) for name in WORKLOADS},
    rows.MATMUL: Bench.matmul_share,
    rows.MPI: Bench.under_mpirun,
    rows.MEMORY: Bench.memory,
    rows.COMPILE: Bench.compile_time,
    rows.DEPTH: Bench.compile_depth,
    rows.MICRO_BATCHES: Bench.micro_batches,
}
# These have no goal, and run only when they are asked for.
EXTRAS = [rows.MICRO_BATCHES, *(name for name, each in WORKLOADS.items() if each.goal is None)]
# Reports with a form of their own, by the function that gives each one's text.
REPORTS: dict[str, Callable[[Path, int], str]] = {
    each.NAME: each.measure for each in (auto, checkpoints, growth, predictions, published, scale)
}
OTHERS = [name for name in OTHER_SIZES if name != TOY]
SCALES = {"other": OTHERS, "all": [USUAL, *OTHERS]} | {s: [s] for s in (USUAL, *OTHER_SIZES)}


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    """Also gives the names of the chosen rows."""
    parser = argparse.ArgumentParser(prog="tools/dev bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", choices=SCALES, default=USUAL)
    parser.add_argument("workloads", nargs="*")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}; it must be at least 1")
    chosen = []
    for word in options.workloads:
        matches = [word] if word in ROWS else [name for name in ROWS if name.startswith(f"{word}-")]
        if not matches and word not in REPORTS:
            known = ", ".join([*ROWS, *REPORTS])
            parser.error(f"there is no workload '{word}'; choose from {known}")
        chosen += matches
    if not options.workloads:
        chosen = [name for name in ROWS if name not in EXTRAS]
        if options.sizes == "other":
            chosen = [name for name in chosen if name in WORKLOADS]
    return options, list(dict.fromkeys(chosen))


def print_table(bench: Bench, names: list[str], scales: list[str]) -> bool:
    """Returns whether every row could be measured."""
    print(table.line(*table.HEADINGS), flush=True)
    measured: list[Row] = []
    for bench.scale in scales:
        for name in names:
            try:
                measured.append(ROWS[name](bench))
                print(measured[-1], flush=True)
            except BenchError as error:
                bench.end_peers()
                print(f"{name} failed at the {bench.scale} sizes: {error}", flush=True)
    if goals := [row.holds for row in measured if row.goal is not None]:
        print(f"\n{sum(goals)} of {len(goals)} goals hold.")
    return len(measured) == len(scales) * len(names)


def main() -> None:
    options, names = parse_options()
    start, is_whole = time.perf_counter(), True
    print(f"On CPUs {pin_to_one_core_per_rank()}, in {options.rounds} round(s).")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.rounds)
        try:
            if names:
                print("A workload's ratio is the faster peer's step over ours.")
                print("Ratios are medians, and spreads ranges, over the rounds.\n")
                is_whole = print_table(bench, names, SCALES[options.sizes])
        finally:
            bench.end_peers()
        for name in filter(options.workloads.__contains__, REPORTS):
            print(f"\n{REPORTS[name](Path(scratch) / name, options.rounds)}")
    print(f"That took {time.perf_counter() - start:.0f} s.")
    sys.exit(0 if is_whole else 1)


if __name__ == "__main__":
    main()
