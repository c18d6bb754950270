"""Meshwright, PyTorch and JAX as contestants: each stays loaded, and runs only when it is asked."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import prepare
from bench.contest import Contestant, Steps
from bench.processes import BenchError, Child
from bench.workloads import DATA_FILE, RANKS, Workload
from devtool.host import ROOT, build_dir, cache_dir

OURS, PYTORCH, JAX = "Meshwright", "PyTorch", "JAX"
ENDLESS_STEPS = 10**11


def compile_program(workload: Workload, scratch: Path) -> float:
    """Writes `scratch / "program"`, and returns the seconds that dist-compile took."""
    arguments = prepare.compiler_arguments(workload, prepare.cached_model(workload), scratch)
    command = [build_dir() / "bin" / "dist-compile", *arguments, "-o", scratch / "program"]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchError(f"dist-compile ended with status {result.returncode}:\n{result.stderr}")
    return time.perf_counter() - start


class OurRun:
    """dist-run, which is stopped by a signal between its turns."""

    def __init__(self, program: Path, data: Path, under_mpi: bool) -> None:
        metrics = Path(tempfile.mkdtemp(dir=program.parent)) / "metrics"
        os.mkfifo(metrics)
        command: list[str | Path] = [build_dir() / "bin" / "dist-run", program, "--data", data]
        command += ["--metrics", metrics, "--steps", str(ENDLESS_STEPS)]
        if under_mpi:
            mpirun = shutil.which("mpirun")
            if mpirun is None:
                raise BenchError("there is no mpirun on the PATH")
            script = ROOT / "tests" / "runtime" / "support" / "mpirun.sh"
            command = [script, mpirun, "-n", str(RANKS), *command]
        self._start = functools.partial(Child, command, metrics)
        self.child: Child | None = None
        self._stopped_at = 0.0

    def run(self, count: int) -> Steps:
        """The step that was stopped is left out, with any that came before it."""
        pause_ms = 1000 * (time.perf_counter() - self._stopped_at) if self.child else None
        self.child = self.child or self._start()
        self.child.signal(signal.SIGCONT)
        records: list[dict[str, float]] = []
        while len(records) < count:
            for record in map(json.loads, self.child.read_lines()):
                if pause_ms is None:
                    records.append(record)
                elif record["step_ms"] >= pause_ms / 2:
                    pause_ms = None
        self.child.signal(signal.SIGSTOP)
        self._stopped_at = time.perf_counter()
        return Steps([each["loss"] for each in records], [each["step_ms"] for each in records])


@contextlib.contextmanager
def our_run(workload: Workload, scratch: Path, under_mpi: bool = False) -> Iterator[OurRun]:
    """Of the program that was last compiled in `scratch`."""
    run = OurRun(scratch / "program", prepare.cached_model(workload) / DATA_FILE, under_mpi)
    try:
        yield run
    finally:
        if run.child:
            run.child.end()


class Peer:
    """A system's processes, which start at the first request and serve one row after another."""

    def __init__(self, name: str, scratch: Path, caches_code: bool = True) -> None:
        self.name, self._scratch, self._caches_code = name, scratch, caches_code
        self.children: list[Child] = []

    def _start(self) -> list[Child]:
        if self.name == JAX:
            cache = [cache_dir() / "bench" / "jax"] * self._caches_code
            return [Child([sys.executable, "-m", "bench.jax_peer", *cache])]
        store = Path(tempfile.mkdtemp(dir=self._scratch)) / "store"
        variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        return [
            Child([sys.executable, "-m", "bench.torch_peer", str(rank), store], None, **variables)
            for rank in range(RANKS)
        ]

    def _ask(self, action: str, *arguments: object) -> None:
        self.children = self.children or self._start()
        for child in self.children:
            child.write_line(json.dumps([action, arguments]))

    def _answers(self) -> list[Any]:
        return [json.loads(child.read_lines()[0]) for child in self.children]

    def begin_loading(self, workload: Workload, only: str | None = None) -> None:
        """All of its variants, or `only` one."""
        self._ask("load", dataclasses.asdict(workload), str(prepare.cached_model(workload)), only)

    def finish_loading(self) -> list[Contestant]:
        def contestant(variant: str) -> Contestant:
            return Contestant(self.name, lambda count: self._run(variant, count), variant)

        return [contestant(variant) for variant in self._answers()[0]]

    def _run(self, variant: str, count: int) -> Steps:
        self._ask("run", variant, count)
        losses, times = zip(*self._answers(), strict=True)
        # In a pipeline, the rank that ends last has taken the whole step.
        return Steps([*map(statistics.fmean, zip(*losses, strict=True))], max(times, key=sum))

    def unload(self) -> None:
        self._ask("unload")
        self._answers()

    def end(self) -> None:
        while self.children:
            self.children.pop().end()
