"""Builds the runtime alone with sanitizers, and runs its tests."""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from devtool.build import build, build_apart, known_targets
from devtool.emulate import emulated
from devtool.environment import activated
from devtool.host import ROOT, build_dir, parallel_jobs

SANITIZERS = {"address": "address,undefined", "thread": "thread"}
OPTIONS = {
    # protobuf's library is not instrumented, and fills containers that our inline code has marked.
    "ASAN_OPTIONS": "detect_container_overflow=0:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    # oneDNN, MPI and the emulated GPU synchronize in ways that TSan cannot see.
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1:allocator_may_return_null=1",
    # By default PMIx maps memory at an address that the sanitizers keep for themselves.
    "PMIX_MCA_gds": "hash",
}
HANG_SECONDS = 1200


class Run(NamedTuple):
    program: str
    tests: str  # A GoogleTest filter.


# Each test under Processes/ starts mpirun, so only those that reach the most code are run.
_UNDER_MPI = ("AllReducesInPlace", "GathersAndScattersUneven", "Abort", "Timeout")
# These take half of the time, for code that smaller tests or other back ends reach too.
_SLOW = (
    "Validation.HandlesLongSchedules",
    "Checkpoint.ReplicasShareTheWriting*",
    "FlatState.MovesBetweenRandomLayouts*",
    "Tools.RefusesBadRequests*",
    "Backends/CommunicatorConformance.*/Cpu*Threads",
    "Backends/SessionConformance.*/CpuPrimitive*",
    "Backends/DeviceConformance.*/CpuPrimitive",
)
USUAL = [
    Run("runtime_tests", ":".join(["-Processes/*", *_SLOW])),
    Run("runtime_tests", ":".join(f"Processes/*.{start}*" for start in _UNDER_MPI)),
    Run("gpu_conformance", "GpuErrors.*:*/Graphs"),
]
PROGRAMS = ["runtime_tests", "gpu_conformance"]


def _passes(prefix: Path, folder: Path, run: Run) -> bool:
    variables = {**activated(prefix), **OPTIONS}
    command = ["timeout", str(HANG_SECONDS), str(folder / "bin" / run.program)]
    result = subprocess.run(
        [*command, f"--gtest_filter={run.tests}", "--gtest_brief=1"],
        cwd=ROOT,
        env=emulated(variables) if run.program == "gpu_conformance" else variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    outcome = "ok" if result.returncode == 0 else f"FAILED with status {result.returncode}"
    text = result.stdout.decode(errors="replace")
    print(f"\n== {folder.name}: {run.program} {run.tests}\n{text}{outcome}", flush=True)
    return result.returncode == 0


def run_sanitizers(names: list[str], words: list[str], full: bool) -> bool:
    has_gpu = "emulator" in known_targets()
    prefix = build(["emulator" if has_gpu else "build.ninja"])
    programs = PROGRAMS if has_gpu else PROGRAMS[:1]
    folders = {name: build_dir() / f"sanitize-{name}" for name in names}
    for name, folder in folders.items():
        settings = {
            "MESHWRIGHT_BUILD_COMPILER": "OFF",
            "MESHWRIGHT_SANITIZERS": SANITIZERS[name],
            "MESHWRIGHT_UNITY_FILES": "100",
        }
        build_apart(folder, settings, programs)
    runs = [run for run in USUAL if run.program in programs]
    if words or full:
        runs = [Run(name, ":".join(f"*{word}*" for word in words) or "*") for name in programs]
    with ThreadPoolExecutor(parallel_jobs()) as pool:
        jobs = [pool.submit(_passes, prefix, at, run) for run in runs for at in folders.values()]
    return all(job.result() for job in jobs)
