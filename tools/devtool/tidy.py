"""Runs clang-tidy on every compiled file whose inputs have not passed before.

Most of a file's time would go into parsing the same headers again, so files that are compiled
alike share a precompiled header of what many of them include.
"""

from __future__ import annotations

import hashlib
import json
import shlex
import subprocess
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from devtool.host import ROOT, build_dir, cache_dir, parallel_jobs
from devtool.includes import IncludeGraph

# Precompiling costs about as much as checking two files without it.
SMALLEST_GROUP = 3
COMMON_HEADER_SHARE = 0.25


@dataclass
class Unit:
    source: Path
    flags: tuple[str, ...]
    headers: list[str]
    passed_marker: Path
    precompiled: Path | None = None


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


def _units(build_prefix: Path, lint_prefix: Path) -> list[Unit]:
    markers = cache_dir() / "tidy"
    markers.mkdir(exist_ok=True)
    graph = IncludeGraph(ROOT, build_dir())
    units = {}
    for entry in json.loads((build_dir() / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if build_dir() in source.parents or source.suffix != ".cc":
            continue
        flags = _toolchain_flags(build_prefix) + _parsing_flags(entry["command"])
        # Without the checkout's own paths, so that every clone shares the results.
        setting = " ".join([lint_prefix.name, str(source), *flags])
        digest = hashlib.sha256(
            setting.replace(str(build_dir()), "").replace(str(ROOT), "").encode()
        )
        for file in (ROOT / ".clang-tidy", Path(__file__), *graph.files(source)):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
        units[source] = Unit(source, flags, graph.headers(source), markers / digest.hexdigest())
    return list(units.values())


def _groups(units: list[Unit]) -> list[list[Unit]]:
    groups = defaultdict(list)
    for unit in units:
        uses_mlir = any(header[1:].startswith("mlir/") for header in unit.headers)
        groups[uses_mlir, unit.flags].append(unit)
    return [group for group in groups.values() if len(group) >= SMALLEST_GROUP]


def _precompile(clang: Path, group: list[Unit], header: Path) -> None:
    """On failure the group goes without, and its files report the cause themselves."""
    uses = Counter(name for unit in group for name in unit.headers)
    least = max(2, COMMON_HEADER_SHARE * len(group))
    header.write_text("".join(f"#include {name}\n" for name in uses if uses[name] >= least))
    output = header.with_suffix(".pch")
    command = [str(clang), *group[0].flags, "-fpch-instantiate-templates", "-x", "c++-header"]
    command += [str(header), "-o", str(output)]
    if subprocess.run(command, capture_output=True, check=False).returncode == 0:
        for unit in group:
            unit.precompiled = output


def _check(tidy: Path, unit: Unit) -> str:
    """The findings, or nothing if the file passes."""
    command = [str(tidy), "--quiet", str(unit.source), "--", *unit.flags]
    if unit.precompiled:
        command += ["-include-pch", str(unit.precompiled)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        unit.passed_marker.touch()
        return ""
    if unit.precompiled and "clang-diagnostic-error" in result.stdout:
        # A header that only the file's neighbours include may clash with its names.
        unit.precompiled = None
        return _check(tidy, unit)
    return result.stdout or f"{unit.source}: clang-tidy failed\n{result.stderr}"


def _split_findings(output: str) -> list[str]:
    findings: list[str] = []
    for line in output.splitlines(keepends=True):
        if ": error: " in line or not findings:
            findings.append("")
        findings[-1] += line
    return findings


def run_clang_tidy(build_prefix: Path, lint_prefix: Path) -> bool:
    units = _units(build_prefix, lint_prefix)
    pending = [unit for unit in units if not unit.passed_marker.exists()]
    print(f"{len(pending)} files to check; {len(units) - len(pending)} passed before", flush=True)
    programs = lint_prefix / "bin"
    seen = set()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(parallel_jobs()) as pool:
        groups = _groups(pending)
        headers = [Path(folder) / f"{index}.h" for index in range(len(groups))]
        list(pool.map(lambda *job: _precompile(programs / "clang", *job), groups, headers))
        for output in pool.map(lambda unit: _check(programs / "clang-tidy", unit), pending):
            # A header's finding comes with every file that includes it.
            for finding in _split_findings(output):
                if finding not in seen:
                    seen.add(finding)
                    print(finding, end="", flush=True)
    return not seen
