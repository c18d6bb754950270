"""Builds the runtime alone with sanitizers, and runs its tests."""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtool.build import build, build_apart, known_targets
from devtool.environment import activated
from devtool.host import ROOT, build_dir, parallel_jobs

SANITIZERS = {"address": "address,undefined", "thread": "thread"}
OPTIONS = {
    # protobuf's library is not instrumented, and fills containers that our inline code has marked.
    "ASAN_OPTIONS": "detect_container_overflow=0:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    # oneDNN, MPI and the emulated GPU synchronize in ways that TSan cannot see.
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1:allocator_may_return_null=1",
}
FILTERS = {"runtime_tests": "*", "gpu_conformance": "GpuErrors.*:*/Graphs"}
HANG_SECONDS = 1200


def _passes(program: Path, words: list[str], variables: dict[str, str]) -> bool:
    selected = ":".join(f"*{word}*" for word in words) or FILTERS[program.name]
    command = ["timeout", str(HANG_SECONDS), str(program), f"--gtest_filter={selected}"]
    run = subprocess.run(
        [*command, "--gtest_brief=1"],
        cwd=ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    outcome = "ok" if run.returncode == 0 else f"FAILED with status {run.returncode}"
    print(f"\n== {program}", run.stdout.decode(errors="replace") + outcome, sep="\n", flush=True)
    return run.returncode == 0


def run_sanitizers(names: list[str], words: list[str]) -> bool:
    has_gpu = "emulator" in known_targets()
    prefix = build(["emulator" if has_gpu else "build.ninja"])
    tests = [name for name in FILTERS if has_gpu or name == "runtime_tests"]
    folders = [build_dir() / f"sanitize-{name}" for name in names]
    for name, folder in zip(names, folders):
        settings = {
            "MESHWRIGHT_BUILD_COMPILER": "OFF",
            "MESHWRIGHT_SANITIZERS": SANITIZERS[name],
            "MESHWRIGHT_UNITY_FILES": "100",
        }
        build_apart(folder, settings, tests)

    def passes(program: Path) -> bool:
        variables = {**activated(prefix), **OPTIONS}
        if program.name == "gpu_conformance":
            variables["LD_LIBRARY_PATH"] = str(build_dir() / "lib" / "emulator")
        return _passes(program, words, variables)

    with ThreadPoolExecutor(parallel_jobs()) as pool:
        programs = [folder / "bin" / test for test in tests for folder in folders]
        return all(list(pool.map(passes, programs)))
