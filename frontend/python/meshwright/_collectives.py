"""What a local_map's body can ask of the mesh. An axis may be left out if the mesh has only one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meshwright import _native
from meshwright._arguments import dim_of
from meshwright._errors import error
from meshwright._local_map import LocalBody
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, active, as_tensor, call, cursor

Shape = tuple[int, ...]


def _body_and_axis(axis: str | None) -> tuple[LocalBody, str]:
    body = cursor().local
    if body is None:
        raise error("this belongs in a local_map; outside one, reshard() says where a value goes")
    if axis is None and body.mesh.ndim > 1:
        raise error(f"say over which of the axes {', '.join(body.mesh.dim_names)}")
    return body, body.mesh.dim_names[body.mesh._axis(0 if axis is None else axis)]


def axis_size(axis: str | None = None) -> int:
    body, axis = _body_and_axis(axis)
    return body.mesh.get_dim_size(axis)


def axis_index(axis: str | None = None) -> Tensor:
    """The rank's coordinate, as a traced integer: select with where(), not with `if`."""
    return call("coordinate", _body_and_axis(axis)[1])


def get_rank() -> Any:
    """This process's number, which is 0 without a launcher. In a local_map, the traced rank."""
    if (at := active()) is None:
        return _native.process_rank()
    if at.local is None:
        raise error("all ranks share one traced function; ask for the rank inside a local_map")
    mesh = at.local.mesh
    return as_tensor(mesh.mesh)[tuple(map(axis_index, mesh.dim_names))]


def get_world_size() -> int:
    """How many processes a launcher started, or else 1. In a local_map, how many ranks it has."""
    at = active()
    return _native.process_count() if at is None or at.local is None else at.local.mesh.size


def _collective(
    name: str,
    x: Tensor,
    axis: str | None,
    settings: tuple[Any, ...],
    result: Callable[[list[Shape]], Shape],
) -> Tensor:
    """`result` gives the shape that the members get, from those that they pass."""
    body, axis = _body_and_axis(axis)
    shapes = body.exchange((name, axis, settings, x.dtype), x.shape)
    members = body.mesh.get_dim_size(axis)
    groups = np.moveaxis(body.bodies, body.mesh._axis(axis), -1).reshape(-1, members)
    found = {result([shapes[other] for other in group]) for group in groups if body.index in group}
    if len(found) > 1:
        raise error(
            f"ranks whose inputs have the same shapes would get pieces of the shapes "
            f"{sorted(map(list, found))} here; pad the pieces to one shape first"
        )
    return call(name, x, axis, found.pop(), *settings)


def _joined(shapes: list[Shape], dim: int | None) -> Shape:
    """The shapes must be equal, except along `dim`."""
    others = {shape if dim is None else shape[:dim] + shape[dim + 1 :] for shape in shapes}
    if len(others) > 1 or len(set(map(len, shapes))) > 1:
        raise error(
            f"the ranks pass pieces of the shapes {[list(shape) for shape in shapes]}, which do "
            "not fit together; pad them to one shape first"
        )
    return shapes[0] if dim is None else _resized(shapes[0], dim, sum(s[dim] for s in shapes))


def _resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def _block(shape: Shape, dim: int, members: int) -> Shape:
    return _resized(shape, dim, shape[dim] // members) if dim < len(shape) else shape


def all_reduce(x: TensorLike, axis: str | Sequence[str] | None = None, op: str = "sum") -> Tensor:
    """Over one axis or several. `op` is sum, avg, max, min or prod."""
    axes = [axis] if axis is None or isinstance(axis, str | int) else list(axis)
    if len(set(axes)) < len(axes):
        raise error(f"an axis stands twice in {axes}; name each once")
    x = as_tensor(x)
    for each in axes:
        x = _collective("all_reduce", x, each, (str(op),), lambda s: _joined(s, None))
    return x


def all_gather(x: TensorLike, axis: str | None = None, dim: int = 0) -> Tensor:
    """Joins the ranks' pieces along `dim`."""
    x = as_tensor(x)
    dim = dim_of(dim, x.ndim)
    return _collective("all_gather", x, axis, (dim,), lambda shapes: _joined(shapes, dim))


def reduce_scatter(x: TensorLike, axis: str | None = None, dim: int = 0) -> Tensor:
    """Sums the ranks' pieces, and deals the sum out in equal blocks of `dim`."""
    x = as_tensor(x)
    dim = dim_of(dim, x.ndim)
    return _collective(
        "reduce_scatter", x, axis, (dim,), lambda s: _block(_joined(s, None), dim, len(s))
    )


def all_to_all(
    x: TensorLike, axis: str | None = None, split_dim: int = 0, concat_dim: int = 0
) -> Tensor:
    """Sends equal blocks of `split_dim` to the ranks, which join them along `concat_dim`."""
    x = as_tensor(x)
    split, join = dim_of(split_dim, x.ndim), dim_of(concat_dim, x.ndim)

    def result(shapes: list[Shape]) -> Shape:
        return _joined([_block(shape, split, len(shapes)) for shape in shapes], join)

    return _collective("all_to_all", x, axis, (split, join), result)


def ring_shift(x: TensorLike, axis: str | None = None, shift: int = 1) -> Tensor:
    """Gives each rank the piece of the one `shift` places before it, around a ring."""
    return _collective("shift", as_tensor(x), axis, (shift,), lambda s: _joined(s, None))
