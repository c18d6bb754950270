"""A pipeline's settings, and functions that see one micro-batch at a time."""

from __future__ import annotations

import dataclasses
import json
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from meshwright._errors import Line, error, user_line, warn
from meshwright._schedule_picture import schedule_svg
from meshwright._state import Variable
from meshwright._tensor import Tensor
from meshwright._tracing import cursor, located, moved_to
from meshwright._trees import leaves, rebuilt


@dataclass(frozen=True)
class Pipeline:
    """The fields of a plan's `pipeline`, which docs/pipelines.md describes."""

    axis: str | None = None
    micro_batches: int = 1
    schedule: str = "1f1b"
    _: dataclasses.KW_ONLY
    virtual_stages: int | None = None
    segment: str | Sequence[int] = "balanced"
    loss: str = "exact"
    table: Sequence[str] = ()
    memory_gib: float | None = None
    _line: Line = field(default_factory=user_line, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.loss not in ("exact", "mean", "sum"):
            message = f"the pipeline's loss is {self.loss!r}; choose from exact, mean, sum"
            raise error(message, self._line)

    def _repr_svg_(self) -> str | None:
        return schedule_svg(self)

    def _text(self) -> str:
        """Has no `loss`: a micro-batch's own loss is part of the traced function."""
        virtual, memory = self.virtual_stages, self.memory_gib
        fields = [
            ("axis", self.axis),
            ("micro_batches", operator.index(self.micro_batches)),
            ("schedule", self.schedule),
            ("virtual_stages", None if virtual is None else operator.index(virtual)),
            ("segment", segment_text(self.segment)),
            *(("table", row) for row in self.table),
            ("memory_gib", None if memory is None else float(memory)),
        ]
        return " ".join(
            f"{name}: {json.dumps(value, ensure_ascii=False)}"
            for name, value in fields
            if value is not None
        )

    def _cut_rows(self, shapes: Mapping[str, Sequence[int]]) -> Collection[int]:
        """The numbers of rows of the inputs that are cut: that of the first which has enough."""
        arrays = [(name, shape) for name, shape in shapes.items() if shape]
        enough = [entry for entry in arrays if entry[1][0] >= self.micro_batches]
        if not arrays:
            return ()
        name, shape = (enough or arrays)[0]
        check_rows(name, shape, self.micro_batches)
        warn(
            f"{self._line}: micro-batches cut '{name}', which has {shape[0]} rows, and get all "
            f"{size[0]} of '{other}'; put the batch first, or make a buffer of what is no batch"
            for other, size in enough
            if size[0] > shape[0] and self.micro_batches > 1
        )
        return (shape[0],)


class BatchesOnly(Pipeline):
    """For data that has been checked to hold nothing but micro-batches, of any number of rows."""

    def _cut_rows(self, shapes: Mapping[str, Sequence[int]]) -> Collection[int]:
        return {shape[0] for shape in shapes.values() if shape}


def segment_text(segment: str | Sequence[int]) -> str:
    return segment if isinstance(segment, str) else ",".join(map(str, segment))


def check_rows(name: str, shape: Sequence[int], count: int) -> None:
    if shape and (shape[0] % count or not shape[0]):
        raise error(
            f"'{name}' has {shape[0]} rows, which do not make {count} equal micro-batches; cut or "
            "pad it"
        )


def per_micro_batch(
    function: Callable[..., Any],
    count: int,
    rows: Collection[int],
    arguments: Any,
    keywords: dict[str, Any],
) -> Any:
    """Traces `function` on one of `count` equal parts of the inputs whose length is among `rows`.
    Each tensor that it returns gets a first dimension, which counts the parts."""

    def is_cut(leaf: object) -> bool:
        if not isinstance(leaf, Tensor) or isinstance(leaf, Variable):
            return False
        return leaf.ndim > 0 and len(leaf) in rows

    at, given = cursor(), leaves((arguments, keywords))
    graph = at.trace.graph
    stacks = [x.reshape(count, len(x) // count, *x.shape[1:]) for x in filter(is_cut, given)]
    traced = graph.open_micro_batch(at.place(), [x._resolve(at) for x in stacks], count)
    try:
        inside = dataclasses.replace(at, body=traced.body(), in_micro_batch=True)
        with moved_to(inside):
            parts = map(inside.wrap, inside.body.arguments())
            own = rebuilt((arguments, keywords), (next(parts) if is_cut(x) else x for x in given))
            result = function(*own[0], **own[1])
            values = [x._resolve(inside) for x in leaves(result) if isinstance(x, Tensor)]
        with located():
            stacked = map(at.wrap, graph.close_micro_batch(at.place(), traced, values))
    finally:
        traced.discard()
    return rebuilt(result, (next(stacked) if isinstance(x, Tensor) else x for x in leaves(result)))
