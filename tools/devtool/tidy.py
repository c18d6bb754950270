"""Runs clang-tidy on every compiled file whose inputs have not passed before.

Most of a file's time would go into parsing and walking the same headers again, so files that are
compiled alike are checked in batches.
"""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from devtool.batches import Batch, Unit, make_batches
from devtool.host import ROOT, build_dir, cache_dir, parallel_jobs
from devtool.includes import INCLUDE, IncludeGraph

CHECKS = ROOT / ".clang-tidy"
COMPILE_ERROR = "[clang-diagnostic-error]"


def _parsing_flags(command: str) -> tuple[str, ...]:
    """Keeps what decides how a file parses. The build's precompiled header is another clang's."""
    flags = []
    arguments = iter(shlex.split(command)[1:])
    for argument in arguments:
        if argument == "-Xclang":
            next(arguments)
        elif argument == "-isystem":
            flags += [argument, next(arguments)]
        elif argument.startswith(("-D", "-U", "-I", "-std=", "-m", "-fno-")):
            flags.append(argument)
    return tuple(flags)


def _toolchain_flags(prefix: Path) -> tuple[str, ...]:
    """Points the lint environment's clang at the build environment's headers."""
    sysroot = next(prefix.glob("*-conda-linux-gnu/sysroot"))
    return (
        *("--driver-mode=g++", "--no-default-config", f"--gcc-toolchain={prefix}"),
        *(f"--sysroot={sysroot}", "-isystem", str(prefix / "include")),
    )


def _compiled_files() -> Iterator[tuple[Path, str]]:
    """Each file with its command. A unity file stands for those that it includes."""
    for entry in json.loads((build_dir() / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        united = INCLUDE.findall(file.read_text()) if file.parent.name == "Unity" else []
        for source in [Path(name[1:-1]) for name in united] or [file]:
            yield source, entry["command"]


def _units(build_prefix: Path, lint_prefix: Path) -> list[Unit]:
    markers = cache_dir() / "tidy"
    markers.mkdir(exist_ok=True)
    graph = IncludeGraph(ROOT, build_dir())
    units = {}
    for source, command in _compiled_files():
        if build_dir() in source.parents or source.suffix != ".cc":
            continue
        flags = _toolchain_flags(build_prefix) + _parsing_flags(command)
        # Without the checkout's own paths, so that every clone shares the results.
        setting = " ".join([lint_prefix.name, str(source), *flags])
        digest = hashlib.sha256(
            setting.replace(str(build_dir()), "").replace(str(ROOT), "").encode()
        )
        files = graph.files(source)
        for file in (CHECKS, Path(__file__), *files):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        headers = {file for file in files[1:] if build_dir() not in file.parents}
        uses_mlir = any(header[1:].startswith("mlir/") for header in graph.headers(source))
        units[source] = Unit(source, flags, headers, uses_mlir, markers / digest.hexdigest())
    return list(units.values())


def _split_findings(output: str) -> list[str]:
    findings: list[str] = []
    for line in output.splitlines(keepends=True):
        if ": error: " in line or not findings:
            findings.append("")
        findings[-1] += line
    return findings


def _findings(tidy: Path, batch: Batch) -> list[str]:
    folders = sorted({f"-iquote{unit.source.parent}" for unit in batch.units})
    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder) / "batch.cc"
        batch.write(joined)
        command = [str(tidy), "--quiet", f"--config-file={CHECKS}", str(joined), "--"]
        command += [*batch.units[0].flags, *folders, "-ferror-limit=0"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return []
    output = result.stdout or f"clang-tidy failed on {batch.origin(1)}\n{result.stderr}"
    place = re.escape(str(joined)) + r":(\d+)"
    return _split_findings(re.sub(place, lambda match: batch.origin(int(match[1])), output))


def _concerned(batch: Batch, finding: str) -> list[Unit]:
    """The files that hold or include the finding's place; all, if it is not in our code."""
    file = Path(finding.partition(":")[0])
    return [u for u in batch.units if file == u.source or file in u.headers] or batch.units


def _check(tidy: Path, batch: Batch) -> list[str]:
    findings = _findings(tidy, batch)
    errors = [finding for finding in findings if COMPILE_ERROR in finding]
    if errors and len(batch.units) > 1:
        # The files may clash, and some checks do not run after an error.
        apart = list(_concerned(batch, errors[0]))
        apart += [u for u in batch.units if any(e.startswith(f"{u.source}:") for e in errors)]
        parts = [[u for u in batch.units if (u in apart) == side] for side in (False, True)]
        if not parts[0]:
            half = len(batch.units) // 2
            parts = [batch.units[:half], batch.units[half:]]
        print(
            f"{len(batch.units)} files are split up after {errors[0].splitlines()[0]}", flush=True
        )
        return [finding for part in parts for finding in _check(tidy, Batch(part))]
    failed = {unit.source for finding in findings for unit in _concerned(batch, finding)}
    for unit in batch.units:
        if unit.source not in failed:
            unit.passed_marker.touch()
    return findings


def run_clang_tidy(build_prefix: Path, lint_prefix: Path) -> bool:
    units = _units(build_prefix, lint_prefix)
    pending = [unit for unit in units if not unit.passed_marker.exists()]
    print(f"{len(pending)} files to check; {len(units) - len(pending)} passed before", flush=True)
    tidy = lint_prefix / "bin/clang-tidy"
    seen = set()
    with ThreadPoolExecutor(parallel_jobs()) as pool:
        for findings in pool.map(lambda batch: _check(tidy, batch), make_batches(pending)):
            # A header's finding comes with every batch that includes it.
            for finding in findings:
                if finding not in seen:
                    seen.add(finding)
                    print(finding, end="", flush=True)
    return not seen
