"""What can be written or told of a step without running it."""

from __future__ import annotations

import json
import os
from typing import Any

from meshwright import _native
from meshwright._errors import error, warn
from meshwright._options import Path
from meshwright._steps import Step
from meshwright._tracing import located

# Up to this size, a saved model has even the weights that it could describe beside it.
_MOST_DRAWN_BYTES = 64 << 20
_MODE_IS_FROZEN = (
    "the saved model has only what this does when `training` is true; `dist-run --eval` changes "
    "nothing of it but dropout and batch norm, so for the rest save an mw.function after eval()"
)


def save_mlir(step: Step, path: Path) -> None:
    variables = {name: v for name, v in step.trace.labels.items() if v._has_value()}
    starts = {n: s for n, v in variables.items() if (s := v._native_start()) is not None}
    size = sum(variables[name].numel() * variables[name].dtype.itemsize for name in starts)
    if size <= _MOST_DRAWN_BYTES:
        starts = {}
    weights = {name: v.numpy() for name, v in variables.items() if name not in starts}
    if _native.process_rank() == 0:
        with located():
            step.planned().save(step.trains, os.fspath(path), weights, starts)
        if step.trains and step.trace.mode_read_at is not None:
            warn([f"{step.trace.mode_read_at}: {_MODE_IS_FROZEN}"])
        warn(step.trace.graph.take_warnings())


def explain(step: Step, pattern: str) -> str:
    with located():
        text = step.planned().explain(step.trains, pattern)
    step.trace.graph.take_warnings()
    if not text and pattern != "*":
        raise error(f'nothing matches {pattern!r}; explain("*") lists the names and places')
    return text


def report(step: Step) -> dict[str, Any]:
    with located():
        text = step.planned().report(step.trains, step.for_cuda)
    step.trace.graph.take_warnings()
    return dict(json.loads(text))


def save_report(step: Step, path: Path, title: str) -> None:
    if not (name := os.fspath(path)).lower().endswith((".html", ".htm")):
        raise error(f"'{name}' would be a web page; name an .html file, or use report()")
    with located():
        page = step.planned().report_page(step.trains, step.for_cuda, title)
    step.trace.graph.take_warnings()
    if _native.process_rank() == 0:
        with open(name, "w", encoding="utf-8") as file:
            file.write(page)
