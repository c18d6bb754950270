"""Runs GoogleTest, lit and pytest, and adds up their JUnit reports."""

from __future__ import annotations

import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from devtool.environment import activated
from devtool.host import ROOT, DevError, build_dir, parallel_jobs

TESTS = ROOT / "tests"
LIT_FOLDERS = [TESTS / "dialects", TESTS / "passes"]
PYTEST_FOLDERS = [TESTS / "e2e", TESTS / "python"]
PYTEST_SELECTED_NOTHING = 5


@dataclass
class Selection:
    """Tests under any of `paths` whose names hold any of `words`. An empty list limits nothing."""

    paths: list[Path]
    words: list[str]
    full: bool

    @classmethod
    def parse(cls, arguments: list[str], full: bool) -> Selection:
        selection = cls([], [], full)
        for argument in arguments:
            name, separator, test = argument.partition("::")
            if "/" not in name and not Path(name).is_file():
                selection.words.append(argument)
                continue
            found = [path.resolve() for path in (Path(name), ROOT / name) if path.exists()]
            if not found:
                raise DevError(f"'{name}' does not exist; name a file or folder under {TESTS}")
            selection.paths.append(Path(f"{found[0]}{separator}{test}"))
        return selection

    def within(self, folders: list[Path]) -> list[str]:
        """The selected parts of `folders`."""
        parts = []
        for folder in folders:
            if not self.paths or any(path in (folder, *folder.parents) for path in self.paths):
                parts.append(folder)
            else:
                parts += [path for path in self.paths if folder in path.parents]
        return [str(part) for part in parts]


@dataclass
class Suite:
    name: str
    command: list[str]
    report_flag: str
    good_statuses: tuple[int, ...] = (0,)


def _google_folders(program: Path) -> list[Path]:
    """build/bin/NAME_tests holds the tests of tests/NAME, or else of tests/*/NAME."""
    name = program.name[: -len("_tests")]
    return [TESTS / name] if (TESTS / name).is_dir() else list(TESTS.glob(f"*/{name}"))


def _google_suites(selection: Selection) -> list[Suite]:
    programs = build_dir() / "bin"
    flags = ["--gtest_brief=1"]
    if selection.words:
        flags.append("--gtest_filter=" + ":".join(f"*{word}*" for word in selection.words))
    return [
        Suite(program.name, [str(program), *flags], "--gtest_output=xml:")
        for program in sorted({programs / "runtime_tests", *programs.glob("*_tests")})
        if not selection.paths or selection.within(_google_folders(program))
    ]


def _lit_suites(selection: Selection) -> list[Suite]:
    paths = selection.within(LIT_FOLDERS)
    command = ["lit", "--succinct", "--verbose", "--no-progress-bar", f"-j{parallel_jobs()}"]
    if selection.words:
        command += ["--allow-empty-runs", "--filter", "|".join(map(re.escape, selection.words))]
    return [Suite("lit", command + paths, "--xunit-xml-output=")] if paths else []


def _pytest_suites(selection: Selection) -> list[Suite]:
    paths = selection.within(PYTEST_FOLDERS)
    # A file's tests share exports and references, so they stay together.
    command = ["python", "-m", "pytest", f"-n{parallel_jobs()}", "--dist=loadfile", *paths]
    if selection.full:
        command.append("--full")
    if selection.words:
        command += ["-k", " or ".join(selection.words)]
    statuses = (0, PYTEST_SELECTED_NOTHING) if selection.words else (0,)
    return [Suite("pytest", command, "--junitxml=", statuses)] if paths else []


def count_outcomes(report: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    if not report.exists():
        return outcomes
    for case in ElementTree.parse(report).iter("testcase"):
        skip = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            outcomes["failed"] += 1
        elif skip is None:
            outcomes["passed"] += 1
        elif "not selected" not in skip.get("message", ""):  # lit lists what its filter left out.
            outcomes["skipped"] += 1
    return outcomes


def run_suite(suite: Suite, variables: dict[str, str]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [*suite.command, f"{suite.report_flag}{report}"]
        try:
            status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
        except OSError as error:
            print(f"cannot run {suite.name}: {error}")
            return Counter(failed=1)
        outcomes = count_outcomes(report)
    if status not in suite.good_statuses and not outcomes["failed"]:
        print(f"{suite.name} ended with status {status}, which counts as one failure")
        outcomes["failed"] = 1
    return outcomes


def _summary(name: str, outcomes: Counter[str], seconds: float) -> str:
    counts = ", ".join(f"{outcomes[kind]:4} {kind}" for kind in ("passed", "failed", "skipped"))
    return f"{name:16}{counts}  {seconds:6.1f} s"


def run_tests(prefix: Path, selection: Selection) -> bool:
    total: Counter[str] = Counter()
    lines = []
    first_start = time.monotonic()
    for suite in _google_suites(selection) + _lit_suites(selection) + _pytest_suites(selection):
        print(f"\n== {suite.name}", flush=True)
        start = time.monotonic()
        outcomes = run_suite(suite, activated(prefix))
        lines.append(_summary(suite.name, outcomes, time.monotonic() - start))
        total += outcomes
    print("", *lines, _summary("total", total, time.monotonic() - first_start), sep="\n")
    if not total:
        raise DevError("the arguments select no test; give a path under tests/ or part of a name")
    return not total["failed"]
