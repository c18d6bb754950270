"""Lets Ctrl-C through while the compiler runs, by running that in another thread."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# Work that nobody waits for any more. It may be using the graph that the next work needs.
_abandoned: list[Future[Any]] = []


def _await_abandoned() -> None:
    while _abandoned:
        _abandoned[-1].exception()
        _abandoned.pop()


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """After a KeyboardInterrupt, `work` runs on in the background, and its result is dropped."""
    _await_abandoned()
    result: Future[_Result] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as cause:
            result.set_exception(cause)

    threading.Thread(target=run, daemon=True).start()
    try:
        return result.result()
    finally:
        if not result.done():
            _abandoned.append(result)


@atexit.register
def _before_exit() -> None:
    """The compiler's statics must outlive it. An end by Ctrl-C destroys none."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _await_abandoned()
