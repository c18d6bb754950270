"""Marks how tensors are split, and asks what follows from the marks."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, overload

from meshwright import _clock, _native
from meshwright._arrays import Array, as_data
from meshwright._blocks import Block
from meshwright._errors import Error, Line, error, user_line, with_source
from meshwright._mesh import ProcessMesh, mesh_or_default
from meshwright._placements import Layout, Placements, sharding_text
from meshwright._tracing import Cursor, TensorLike, Traced, active, as_tensor, call, cursor, located

if TYPE_CHECKING:
    from meshwright._state import Variable
    from meshwright._tensor import Tensor

V = TypeVar("V", bound="Variable")


@dataclass(frozen=True)
class Mark:
    text: str
    line: Line = field(compare=False)


@dataclass(frozen=True)
class ShardedArray:
    """Data for a step, with the sharding of the input that it becomes."""

    _array: Array
    _mark: Mark
    # The only rows that are filled in, if this process read no others.
    _rows: range | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    def _repr_svg_(self) -> str:
        from meshwright._sharding_picture import marked_picture

        return marked_picture(self._mark, self.shape).svg

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._rows is not None:
            raise error("this process read only its own rows; return the batch from the step")
        return self._array.astype(dtype or self._array.dtype, copy=bool(copy))


@functools.cache
def _scratch() -> _native.Graph:
    return _native.Graph("", "", "", 0)


def _describe(mark: Mark, shape: tuple[int, ...]) -> _native._Sharding:
    graph = _scratch()
    with located():
        return graph.describe(graph.place(graph.main(), *mark.line, [], []), mark.text, shape)


def marked_block(mark: Mark, shape: tuple[int, ...], rank: int) -> Block | None:
    graph = _scratch()
    with located():
        place = graph.place(graph.main(), *mark.line, [], [])
        ranges = graph.held_block(place, mark.text, shape, rank)
    return None if ranges is None else Block.from_native(ranges)


def _disagreement(first: Line, second: Line) -> Error:
    failure = Error(
        f"{second}: this sharding disagrees with another of the same tensor; keep one, and "
        f"reshard() where the other is needed\n{first}: note: the other sharding"
    )
    return with_source(failure)


def annotate(variable: Variable, mark: Mark, at: Cursor) -> None:
    source = variable._source(at)
    with located():
        agrees = at.trace.graph.annotate(at.place(mark.line), source, mark.text)
    if not agrees:
        raise _disagreement(at.trace.marked_at.get(variable, variable._line), mark.line)
    at.trace.marked_at.setdefault(variable, mark.line)


def _mark_variable(variable: Variable, mark: Mark) -> None:
    layout = _describe(mark, variable.shape)
    if layout[4]:
        raise error("state cannot be partial; use Shard or Replicate")
    if (at := active()) is not None:
        annotate(variable, mark, at)
    elif variable._mark is None:
        variable._mark = mark
        _clock.tick()
    elif _describe(variable._mark, variable.shape) != layout:
        raise _disagreement(variable._mark.line, mark.line)


def _outside_regions(name: str) -> None:
    if cursor().local is not None:
        raise error(f"{name} speaks of whole tensors; use it outside the local_map")


@overload
def shard_tensor(
    data: V, mesh: ProcessMesh | None, placements: Placements, *, stop_gradient: bool | None = None
) -> V: ...
@overload
def shard_tensor(
    data: Tensor,
    mesh: ProcessMesh | None,
    placements: Placements,
    *,
    stop_gradient: bool | None = None,
) -> Tensor: ...
@overload
def shard_tensor(
    data: object,
    mesh: ProcessMesh | None,
    placements: Placements,
    *,
    stop_gradient: bool | None = None,
) -> Any: ...
def shard_tensor(
    data: Any,
    mesh: ProcessMesh | None,
    placements: Placements,
    *,
    stop_gradient: bool | None = None,
) -> Any:
    """Marks how a tensor and its gradient lie. The compiler infers the rest from the marks.

    A parameter or a buffer is marked in place. Outside a traced function, an array becomes a
    batch that carries the mark into the step.
    """
    from meshwright._state import Variable

    mesh = mesh_or_default(mesh)
    if isinstance(data, Variable):
        _mark_variable(data, Mark(sharding_text(mesh, placements, data.shape), user_line()))
        return data if stop_gradient is None else data.requires_grad_(not stop_gradient)
    if active() is None and not isinstance(data, Traced):
        array = as_data(data)
        mark = Mark(sharding_text(mesh, placements, array.shape), user_line())
        _describe(mark, array.shape)
        return ShardedArray(array, mark)
    _outside_regions("shard_tensor")
    x = as_tensor(data)
    marked = call("shard", x, sharding_text(mesh, placements, x.shape))
    marked = marked.detach() if stop_gradient else marked
    cursor().trace.unused_marks[id(marked)] = marked, user_line()
    return marked


def reshard(x: TensorLike, mesh: ProcessMesh | None, placements: Placements) -> Tensor:
    """The same value, laid out anew, on any mesh. It says nothing of how `x` itself lies."""
    _outside_regions("reshard")
    x = as_tensor(x)
    return call("reshard", x, sharding_text(mesh_or_default(mesh), placements, x.shape))


def layout_of(x: Tensor) -> Layout:
    if active() is None and hasattr(x, "_mark"):
        if x._mark is None:
            return Layout(None, [], {0: x.shape})
        return Layout.from_native(_describe(x._mark, x.shape))
    _outside_regions("a placement")
    at = cursor()
    at.require_whole_batch("a placement")
    value = x._resolve(at)
    with located():
        return Layout.from_native(at.trace.graph.infer(value))
