"""Errors and warnings that point at the user's own line."""

from __future__ import annotations

import linecache
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from types import FrameType
from typing import NamedTuple

from meshwright._native import Error as Error

Error.__module__ = "meshwright"
Error.__doc__ = "What is wrong with a model or its data. `filename` and `lineno` say where."
Error.filename = Error.lineno = None

_PACKAGE = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(linecache.__file__)
_PLACE = re.compile(r"([^\s(),]+\.py|<[\w-]+>):(\d+)")


class CompilerWarning(UserWarning):
    """The model compiles, but probably not as its author hopes."""


class ArgumentError(Error, TypeError):
    """For where Python's own error would be a TypeError, which callers may rely on."""


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class HelperThread(threading.Thread):
    """Where its own stack has no line of the user's, errors name the line that made it."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(target=work, daemon=True)
        self.line = user_line()


def is_library(file: str) -> bool:
    # A decorator's wrapper may lie in contextlib, and NumPy and PyTorch forward some calls to us.
    return (
        file.startswith(_PACKAGE)
        or os.path.dirname(file) == _STANDARD_LIBRARY
        or f"{os.sep}numpy{os.sep}" in file
        or f"-packages{os.sep}torch{os.sep}" in file
    )


def _is_ours(frame: FrameType) -> bool:
    # A dataclass's generated __init__ has no file.
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("meshwright.") or is_library(frame.f_code.co_filename)


def _user_frame() -> tuple[FrameType, int]:
    """The innermost frame of the user's, and how far it is above this function's caller."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and _is_ours(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> Line:
    frame, _ = _user_frame()
    if isinstance(thread := threading.current_thread(), HelperThread) and frame.f_back is None:
        return thread.line
    return Line(frame.f_code.co_filename, frame.f_lineno)


def with_source(failure: Error) -> Error:
    """Quotes the lines that the message names, which a traceback of a later phase cannot show."""
    if failure.filename is None:
        for file, number in dict.fromkeys(_PLACE.findall(str(failure))):
            if failure.filename is None:
                failure.filename, failure.lineno = file, int(number)
            if text := linecache.getline(file, int(number)).strip():
                failure.add_note(f'  File "{file}", line {number}\n    {text}')
    return failure


def error(message: str, line: Line | None = None, kind: type[Error] = Error) -> Error:
    line = line or user_line()
    failure = kind(f"{line}: {message}")
    failure.filename, failure.lineno = line
    return failure


def warn(messages: Iterable[str], category: type[Warning] = CompilerWarning) -> None:
    for message in messages:
        warnings.warn(message, category, stacklevel=_user_frame()[1] + 1)
