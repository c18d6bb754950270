"""What can become of a case, and how the tools' endings map to that."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from devtool.host import build_dir

Array = NDArray[Any]
TIMEOUT_SECONDS = 300


class RefusedError(Exception):
    """The compiler turned the case down with a message, or the case cannot be put to it."""


class WrongError(Exception):
    """A wrong result, a crash, a hang, or a compiled program that fails."""


@dataclass(frozen=True)
class Case:
    name: str
    # Given an empty folder to work in, it returns if the case passes.
    check: Callable[[Path], None]


def call(tool: str, *arguments: str | Path) -> str:
    """Returns the tool's standard output."""
    try:
        result = subprocess.run(
            [build_dir() / "bin" / tool, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise WrongError(f"{tool} did not end within {TIMEOUT_SECONDS} s") from None
    if result.returncode == 0:
        return result.stdout
    message = result.stderr.strip()
    if not 1 <= result.returncode <= 125 or not message or "Stack dump" in message:
        raise WrongError(f"{tool} crashed with status {result.returncode}: {message}")
    raise RefusedError(message)


def run_program(program: Path, inputs: Mapping[str, Array]) -> dict[str, Array]:
    data, outputs = program.with_name("data.safetensors"), program.with_name("out.safetensors")
    save_file({name: np.asarray(value, order="C") for name, value in inputs.items()}, data)
    try:
        call("dist-run", program, "--data", data, "--outputs", outputs)
    except RefusedError as error:
        raise WrongError(f"it compiles, but does not run: {error}") from None
    return dict(load_file(outputs))


def check_form(name: str, outputs: Mapping[str, Array], expected: Array) -> None:
    if name not in outputs:
        raise WrongError(f"there is no output '{name}'")
    found = outputs[name]
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise WrongError(
            f"'{name}' is {found.dtype}{list(found.shape)}, "
            f"not {expected.dtype}{list(expected.shape)}"
        )


def check_output(
    name: str, outputs: Mapping[str, Array], expected: Array, rtol: float, atol: float
) -> None:
    check_form(name, outputs, expected)
    found = outputs[name]
    if expected.dtype.name == "bfloat16":
        found, expected = found.astype(np.float32), expected.astype(np.float32)
    if expected.dtype.kind == "f":
        agrees = np.isclose(found, expected, rtol=rtol, atol=atol, equal_nan=True)
    else:
        agrees = found == expected
    if not np.all(agrees):
        first = tuple(np.argwhere(~np.asarray(agrees))[0].tolist())
        raise WrongError(
            f"'{name}' differs in {np.size(agrees) - np.count_nonzero(agrees)} of {found.size} "
            f"elements: at {list(first)} it is {found[first]}, not {expected[first]}"
        )
