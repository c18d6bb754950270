"""The formatters, linters and the type checker."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path

from devtool.build import generate_headers
from devtool.environment import activated, add_python_packages, conda_environment
from devtool.folders import dependency_faults
from devtool.host import ROOT, cache_dir
from devtool.tidy import run_clang_tidy

CODE_FOLDERS = ("dialects", "examples", "frontend", "passes", "runtime", "tests", "tools")
FORMATTED_SUFFIXES = (".cc", ".h", ".cu")


def _run(prefix: Path, program: str, *arguments: str) -> bool:
    command = [str(prefix / "bin" / program), *arguments]
    return subprocess.run(command, cwd=ROOT, env=activated(prefix), check=False).returncode == 0


def _clang_format(fix: bool) -> bool:
    files = [
        os.path.relpath(file, ROOT)
        for folder in CODE_FOLDERS
        for file in sorted((ROOT / folder).rglob("*"))
        if file.suffix in FORMATTED_SUFFIXES
    ]
    mode = ["-i"] if fix else ["--dry-run", "--Werror", "--ferror-limit=3"]
    return _run(conda_environment("lint"), "clang-format", *mode, *files)


def _ruff(fix: bool) -> bool:
    prefix = conda_environment("lint")
    checked = _run(prefix, "ruff", "check", *(["--fix"] if fix else []), *CODE_FOLDERS)
    formatted = _run(prefix, "ruff", "format", *([] if fix else ["--diff"]), *CODE_FOLDERS)
    return checked and formatted


def _mypy(fix: bool) -> bool:
    prefix = conda_environment("build")
    add_python_packages(prefix, "test")
    return _run(prefix, "python", "-m", "mypy", f"--cache-dir={cache_dir() / 'mypy'}")


def _clang_tidy(fix: bool) -> bool:
    return run_clang_tidy(generate_headers(), conda_environment("lint"))


def _folders(fix: bool) -> bool:
    faults = dependency_faults(ROOT)
    for fault in faults:
        print(fault)
    return not faults


LINTERS = {
    "folders": _folders,
    "clang-format": _clang_format,
    "ruff": _ruff,
    "mypy": _mypy,
    "clang-tidy": _clang_tidy,
}


def run_linters(names: list[str], fix: bool) -> bool:
    summary = []
    passed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        passed.append(LINTERS[name](fix))
        outcome = "ok" if passed[-1] else "FAILED"
        summary.append(f"{name:14}{outcome:7}{time.monotonic() - start:6.1f} s")
    print("", *summary, sep="\n")
    return all(passed)
