"""A peer's side of the benchmark. It answers requests, a line of JSON each, and sleeps between."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.workloads import Workload

# Trains on the next batch. The mean of what the ranks return is the loss.
Step = Callable[[], float]


def serve(
    variants_of: Callable[[Workload], list[str]],
    make_step: Callable[[Workload, Path, str], Step],
    meet: Callable[[], object] = lambda: None,
) -> None:
    """A variant is a way to write a workload. `meet` waits for the other ranks."""
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    steps: dict[str, Step] = {}

    def load(workload: dict[str, Any], folder: str, only: str | None) -> list[str]:
        wanted = Workload(**workload)
        for variant in [only] if only else variants_of(wanted):
            steps[variant] = make_step(wanted, Path(folder), variant)
        return list(steps)

    def run(variant: str, count: int) -> tuple[list[float], list[float]]:
        losses, times = [], []
        meet()
        previous = time.perf_counter()
        for _ in range(count):
            losses.append(steps[variant]())
            now = time.perf_counter()
            times.append(1000 * (now - previous))
            previous = now
        return losses, times

    def unload() -> None:
        steps.clear()
        gc.collect()

    actions: dict[str, Callable[..., object]] = {"load": load, "run": run, "unload": unload}
    for line in sys.stdin:
        action, arguments = json.loads(line)
        print(json.dumps(actions[action](*arguments)), file=answers, flush=True)
