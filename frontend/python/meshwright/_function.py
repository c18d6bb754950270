"""Traced functions with no optimizer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from meshwright import _reports
from meshwright._engine import Engine
from meshwright._errors import error
from meshwright._options import Options, Path
from meshwright._steps import Mode, Step
from meshwright._tracing import active


class Function:
    """Takes arrays and gives NumPy arrays. It is compiled once for each kind of batch."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._engine = Engine(function, Options.of(options))
        self._last: Step | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if active() is not None:
            return self._engine.tracer.function(*arguments, **keywords)
        batch = self._engine.signature.bind(arguments, keywords)
        self._last = self._engine.step(Mode.CALL, batch)
        return self._engine.once(self._last, batch, changes=True, call="the call")

    def save_mlir(self, path: Path, *arguments: Any, **keywords: Any) -> None:
        """Writes the model for arguments like these, and its weights beside it."""
        batch = self._engine.signature.bind(arguments, keywords)
        _reports.save_mlir(self._engine.step(Mode.CALL, batch), path)

    def _last_step(self, action: str) -> Step:
        if self._last is None:
            raise error(f"there is nothing to {action} before the first call")
        return self._last

    def explain(self, pattern: str = "*") -> str:
        """Why the last call's values that match `pattern` lie as they do, and are communicated."""
        return _reports.explain(self._last_step("explain"), pattern)

    def report(self) -> dict[str, Any]:
        """What `dist-compile --report` says of the last call: its memory and traffic."""
        return _reports.report(self._last_step("report"))

    def save_report(self, path: Path) -> None:
        """Writes the last call's HTML report."""
        _reports.save_report(self._last_step("report"), path, self._engine.title)


@overload
def function(traced: Callable[..., Any], /, **options: Any) -> Function: ...
@overload
def function(**options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(traced: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator, with or without the options that Trainer has."""
    if traced is None:
        return lambda decorated: Function(decorated, **options)
    return Function(traced, **options)


def run(traced: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Traces, compiles and calls once."""
    return Function(traced, **options)(*arguments)
