"""The command line of `tools/dev`."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

from devtool.build import build
from devtool.emulate import emulate, python
from devtool.environment import activated, add_python_packages, conda_environment
from devtool.host import ROOT, DevError, build_dir
from devtool.lint import LINTERS, run_linters
from devtool.package import build_wheel, usual_python
from devtool.reference import write_reference
from devtool.sanitize import SANITIZERS, run_sanitizers
from devtool.suites import Selection, run_tests

INTERRUPTED = 130


def _setup(options: argparse.Namespace) -> bool:
    add_python_packages(conda_environment("build"), "test")
    conda_environment("lint")
    return True


def _build(options: argparse.Namespace) -> bool:
    build(options.targets)
    return True


def _test(options: argparse.Namespace) -> bool:
    selection = Selection.parse(options.select, options.full)
    prefix = build()
    add_python_packages(prefix, "test")
    if options.full:
        add_python_packages(prefix, "paddle", apart=True)
        add_python_packages(prefix, "paddle2", apart=True)
        add_python_packages(prefix, "tensorboard", apart=True)
        add_python_packages(prefix, "browser", apart=True)
    return run_tests(prefix, selection)


def _lint(options: argparse.Namespace) -> bool:
    return run_linters(options.only or list(LINTERS), options.fix)


def _sanitize(options: argparse.Namespace) -> bool:
    return run_sanitizers(options.only or list(SANITIZERS), options.select, options.full)


def _run_module(arguments: list[str], package_sets: list[str]) -> bool:
    """Builds, then runs a module of examples/, tools/ or tests/ in the build environment."""
    prefix = build()
    for packages in package_sets:
        add_python_packages(prefix, packages)
    paths = ":".join(str(ROOT / name) for name in ("examples", "tools", "tests", "tests/e2e"))
    variables = {**activated(prefix), "PYTHONPATH": f"{paths}:{build_dir() / 'python'}"}
    return subprocess.run(["python", "-m", *arguments], env=variables, check=False).returncode == 0


def _demo(options: argparse.Namespace) -> bool:
    return _run_module(["demo"], ["test"])


def _bench(options: argparse.Namespace) -> bool:
    arguments = ["bench", f"--rounds={options.rounds}", f"--sizes={options.sizes}"]
    arguments += options.workloads
    return _run_module(arguments, ["test", "bench"])


def _conformance(options: argparse.Namespace) -> bool:
    return _run_module(["conformance", "--", options.path, *options.select], ["test"])


def _fuzz(options: argparse.Namespace) -> bool:
    known = sorted(source.stem for source in (ROOT / "tests/fuzz/readers").glob("*.cc"))
    for reader in options.readers:
        if reader not in known:
            raise DevError(f"there is no fuzzer '{reader}'; choose from {', '.join(known)}")
    readers = options.readers or known
    build([f"fuzz-{reader}" for reader in readers])
    return _run_module(["fuzz", f"--seconds={options.seconds}", *readers], ["test"])


def _emulate(options: argparse.Namespace) -> bool:
    emulate(options.command)


def _gpu_check(options: argparse.Namespace) -> bool:
    return _run_module(["gpu_check.pack", options.folder], ["test"])


def _package(options: argparse.Namespace) -> bool:
    wheel = build_wheel(options.folder, options.python)
    print(f"Wrote {wheel} ({wheel.stat().st_size / 1e6:.0f} MB)")
    return True


def _reference(options: argparse.Namespace) -> bool:
    write_reference(build(["dist-opt", "dist-compile"]))
    return True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/dev",
        description="Each command first installs what it needs, outside the checkout.",
        epilog="See docs/developing.md.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    command = commands.add_parser("demo", help="train a small GPT on four ranks and on one")
    command.set_defaults(run=_demo)

    command = commands.add_parser("test", help="build, then run the tests")
    command.add_argument("--full", action="store_true", help="add the slow tests")
    command.add_argument("select", nargs="*", help="a path under tests/, or part of a test's name")
    command.set_defaults(run=_test)

    command = commands.add_parser("build", help="build the tools into build/bin")
    command.add_argument("targets", nargs="*", help="Ninja targets; all by default")
    command.set_defaults(run=_build)

    command = commands.add_parser("lint", help="check the code's format, style and types")
    command.add_argument("--fix", action="store_true", help="let the formatters rewrite files")
    command.add_argument("--only", action="append", choices=LINTERS, help="may be repeated")
    command.set_defaults(run=_lint)

    command = commands.add_parser("sanitize", help="run the runtime's tests under sanitizers")
    command.add_argument("--full", action="store_true", help="add the slow tests")
    command.add_argument("--only", action="append", choices=SANITIZERS, help="address has UBSan")
    command.add_argument("select", nargs="*", help="part of a test's name")
    command.set_defaults(run=_sanitize)

    command = commands.add_parser("bench", help="time training steps beside PyTorch and JAX")
    command.add_argument("--rounds", type=int, default=3, help="turns that each system gets")
    command.add_argument(
        "--sizes", default="usual", help="usual, other (two more of each model), all, or toy"
    )
    command.add_argument("workloads", nargs="*", help="such as gpt or gpt-dp; all by default")
    command.set_defaults(run=_bench)

    command = commands.add_parser("conformance", help="build, then run others' test cases")
    command.add_argument("path", help="a folder or archive of ONNX cases, or sharding cases' .json")
    command.add_argument("select", nargs="*", help="part of a case's name; all by default")
    command.set_defaults(run=_conformance)

    command = commands.add_parser("fuzz", help="build, then fuzz the readers of users' files")
    command.add_argument("--seconds", type=int, default=600, help="processor time for each")
    command.add_argument("readers", nargs="*", help="such as safetensors; all by default")
    command.set_defaults(run=_fuzz)

    command = commands.add_parser("emulate", help="build, then run a command on emulated GPUs")
    command.add_argument("command", nargs=argparse.REMAINDER, help="a program and its arguments")
    command.set_defaults(run=_emulate)

    commands.add_parser("python", help="build, then run Python with the package on its path")

    command = commands.add_parser("gpu-check", help="make a folder that checks a real GPU")
    command.add_argument(
        "folder",
        nargs="?",
        default=str(ROOT / "dist" / "gpu-check"),
        help="dist/gpu-check by default",
    )
    command.set_defaults(run=_gpu_check)

    command = commands.add_parser("package", help="build, then write a wheel")
    command.add_argument(
        "--python", default=usual_python(), help="the version that will install it, such as 3.12"
    )
    command.add_argument(
        "folder", nargs="?", type=Path, default=ROOT / "dist", help="dist by default"
    )
    command.set_defaults(run=_package)

    command = commands.add_parser("reference", help="rewrite the pages of docs/reference")
    command.set_defaults(run=_reference)

    command = commands.add_parser("setup", help="only install what test and lint need")
    command.set_defaults(run=_setup)
    return parser


def main() -> int:
    try:
        # argparse would take Python's options for its own.
        if sys.argv[1:2] == ["python"]:
            python(sys.argv[2:])
        options = _parser().parse_args()
        return 0 if options.run(options) else 1
    except DevError as error:
        print(f"tools/dev: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
