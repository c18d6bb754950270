"""The numbers that a traced function reads from outside itself, and which a trace freezes."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np


def number_text(value: object) -> str | None:
    """Equal for equal numbers, even NaN, and None for what is no number."""
    return repr(value) if isinstance(value, int | float | np.number | np.bool_) else None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _variables(function: Any) -> Iterator[Callable[[], object]]:
    """Leaves out those that the function assigns to, such as a count of its calls."""
    uses = [(each.opname, each.argval) for each in _instructions(function.__code__)]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if ("STORE_DEREF", name) not in uses:
            yield functools.partial(_contents, cell)
    for name in dict.fromkeys(name for action, name in uses if action == "LOAD_GLOBAL"):
        if ("STORE_GLOBAL", name) not in uses:
            yield functools.partial(function.__globals__.get, name)


def captured_numbers(function: Any) -> list[Callable[[], object]]:
    """Reads each variable that holds a number, of the function and of its module's helpers."""
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "forward", function)
    pending = [inspect.unwrap(getattr(function, "__func__", function))]
    readers = []
    for caller in filter(inspect.isfunction, pending):
        for read in _variables(caller):
            if number_text(value := read()) is not None:
                readers.append(read)
            elif inspect.isfunction(value) and value.__module__ == caller.__module__:
                pending += [helper for helper in [inspect.unwrap(value)] if helper not in pending]
    return readers
