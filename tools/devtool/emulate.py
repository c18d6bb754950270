"""Becomes a user's command: Python, or one that has the emulated GPU in place of NVIDIA's."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, NoReturn

from devtool.build import build, known_targets
from devtool.environment import activated, add_python_packages
from devtool.host import DevError, build_dir


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keeps the standard output for the command alone."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def emulated(variables: dict[str, str]) -> dict[str, str]:
    """Puts the stand-ins first for the loader, and the built tools first on PATH."""
    first = {"LD_LIBRARY_PATH": build_dir() / "lib" / "emulator", "PATH": build_dir() / "bin"}
    # An empty entry would stand for the current folder.
    paths = {
        name: os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
        for name, folder in first.items()
    }
    return {**variables, **paths}


def emulate(command: list[str]) -> NoReturn:
    """Builds, then becomes `command`, so that its status and its signals are its own."""
    if not command:
        raise DevError("emulate needs a command, such as: tools/dev emulate gpu_conformance")
    with _output_to_stderr():
        if "emulator" not in known_targets():
            raise DevError(
                "the emulated GPU needs the headers of CUDA and NCCL, which CMake did not find; "
                f"put nvcc on PATH or set CUDA_HOME, then delete {build_dir() / 'CMakeCache.txt'}"
            )
        prefix = build()
    _become(command, emulated(_with_package(prefix)))


def python(arguments: list[str]) -> NoReturn:
    with _output_to_stderr():
        prefix = build()
        add_python_packages(prefix, "test")  # from_torch needs its onnxscript.
    _become([str(prefix / "bin" / "python"), *arguments], _with_package(prefix))


def _with_package(prefix: Path) -> dict[str, str]:
    return {**activated(prefix), "PYTHONPATH": str(build_dir() / "python")}


def _become(command: list[str], variables: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        raise DevError(f"cannot run '{command[0]}': {error.strerror}") from error
