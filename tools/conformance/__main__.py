"""Checks each case under a path and counts the verdicts. Run it with `tools/dev conformance`."""

from __future__ import annotations

import argparse
import sys
import tarfile
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance import onnx_cases, sharding_cases
from conformance.verdict import Case, RefusedError, WrongError
from devtool.host import DevError, parallel_jobs


def find_cases(path: Path, scratch: Path) -> list[Case]:
    if path.is_dir():
        cases = onnx_cases.under(path)
        if (path / "model.onnx").exists():
            return cases
        for file in sorted([*path.glob("*.json"), *path.glob("*.tar.*")]):
            cases += find_cases(file, scratch)
        return cases
    if path.suffix == ".json":
        return sharding_cases.listed_in(path)
    if not tarfile.is_tarfile(path):
        raise DevError(f"{path} is not a folder or an archive of ONNX cases, nor a .json file")
    folder = tempfile.mkdtemp(dir=scratch)
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return onnx_cases.under(Path(folder))


def judge(case: Case) -> tuple[str, str]:
    """The verdict and its reason."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            case.check(Path(folder))
        except RefusedError as error:
            return "refused", str(error)
        except WrongError as error:
            return "wrong", str(error)
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev conformance")
    parser.add_argument("path", type=Path)
    parser.add_argument("select", nargs="*")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(parallel_jobs()) as pool:
        try:
            cases = [
                case
                for case in find_cases(options.path, Path(scratch))
                if not options.select or any(word in case.name for word in options.select)
            ]
            if not cases:
                raise DevError(f"found no cases in {options.path}")
        except (DevError, OSError, EOFError, tarfile.TarError) as error:
            print(f"tools/dev: {error}; see docs/developing.md", file=sys.stderr)
            return 1
        try:
            for case, (verdict, reason) in zip(cases, pool.map(judge, cases), strict=True):
                counts[verdict] += 1
                if verdict != "passed":
                    print(f"{verdict}: {case.name}: {reason.splitlines()[0]}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"{counts['passed']} passed, {counts['refused']} refused, {counts['wrong']} wrong")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
