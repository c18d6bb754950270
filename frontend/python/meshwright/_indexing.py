"""NumPy's indexing, and PyTorch's gathers and scatters."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from meshwright._arguments import either, needed
from meshwright._arrays import as_array, bool_
from meshwright._creation import arange, ones
from meshwright._elementwise import where
from meshwright._errors import error
from meshwright._tracing import TensorLike, Traced, as_tensor, call, operands

if TYPE_CHECKING:
    from meshwright._tensor import Tensor

# As in the C++ enumerations.
_OVERWRITE, _ADD = 0, 1
_PAD_CONSTANT = 0


def _items(index: Any) -> list[Any]:
    """Each is None, Ellipsis, a slice, an int, or a tensor of integers."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        elif isinstance(item, Traced):
            if item._dtype == bool_:
                raise error(
                    "the shape of x[mask] would depend on the data; write where(mask, x, 0), or "
                    "(x * mask).sum() / mask.sum() for a mean"
                )
            items.append(item)
        else:
            items += _constant_items(item)
    return items


def _constant_items(item: Any) -> list[Any]:
    array = as_array(item)
    if array.dtype == bool_ and array.ndim:
        return [_Mask(array.shape), *map(as_tensor, np.nonzero(array))]
    if array.dtype.kind != "i" and array.size:
        raise error(f"cannot index with {array.dtype}; use integers, slices, None or ...")
    return [as_tensor(array.astype(np.int64)) if array.ndim else int(array)]


@dataclass
class _Mask:
    """Comes before the coordinates of a constant mask."""

    shape: tuple[int, ...]


@dataclass
class _Selection:
    """An index as a window, then a reshape, and then the tensors that pick from that."""

    windows: list[range] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    tensors: dict[int, Tensor] = field(default_factory=dict)
    # Whether something stands between the tensors and the integers, which count as tensors.
    is_scattered: bool = False


def _select(shape: tuple[int, ...], index: Any) -> _Selection:
    items = _items(index)
    ellipses = sum(item is Ellipsis for item in items)
    used = sum(isinstance(item, slice | int | Traced) for item in items)
    if ellipses > 1 or used > len(shape):
        raise error(
            f"too many indices for a tensor of shape {list(shape)}; give at most one for each "
            "dimension, and at most one ..."
        )
    selection = _Selection()
    for item in items if ellipses else [*items, Ellipsis]:
        done = len(selection.windows)
        if item is None:
            selection.shape.append(1)
        elif item is Ellipsis:
            selection.windows += map(range, shape[done : done + len(shape) - used])
            selection.shape += shape[done : len(selection.windows)]
        elif isinstance(item, _Mask):
            if item.shape != shape[done : done + len(item.shape)]:
                raise error(f"a mask of shape {list(item.shape)} does not fit {list(shape)}")
        elif isinstance(item, int):
            if not -shape[done] <= item < shape[done]:
                raise error(f"index {item} is outside dimension {done}, of size {shape[done]}")
            selection.windows.append(range(item % shape[done], item % shape[done] + 1))
        else:
            if isinstance(item, slice) and item.step is not None and operator.index(item.step) == 0:
                raise error("the step of a slice is 0")
            if not isinstance(item, slice):
                selection.tensors[len(selection.shape)] = item
            whole = range(shape[done])
            selection.windows.append(whole[item] if isinstance(item, slice) else whole)
            selection.shape.append(len(selection.windows[-1]))
    items = [item for item in items if not isinstance(item, _Mask)]
    picks = [place for place, item in enumerate(items) if isinstance(item, int | Traced)]
    selection.is_scattered = bool(picks) and picks[-1] - picks[0] >= len(picks)
    return selection


def _window(dim: int, indices: range, size: int) -> tuple[int, int, int, int]:
    if not indices:
        return dim, 0, 0, 1
    return dim, indices.start, indices.stop if indices.stop >= 0 else -size - 1, indices.step


def getitem(x: Tensor, index: Any) -> Tensor:
    selection = _select(x.shape, index)
    windows = [
        _window(dim, indices, size)
        for dim, (indices, size) in enumerate(zip(selection.windows, x.shape, strict=True))
        if indices != range(size)
    ]
    if windows:
        x = call("slice", x, windows)
    if list(x.shape) != selection.shape or not (windows or selection.tensors):
        x = x.reshape(selection.shape)
    if not selection.tensors:
        return x
    dims, tensors = list(selection.tensors), list(selection.tensors.values())
    if len(dims) == 1:
        picked, at = call("index_select", x, dims[0], tensors[0]), dims[0]
    else:
        picked, at = call("gather_points", x.movedim(dims, range(len(dims))), tensors, 0), 0
    count = picked.ndim - x.ndim + len(dims)
    to = 0 if selection.is_scattered else dims[0]
    return picked if at == to else picked.movedim(range(at, at + count), range(to, to + count))


def _stretched(value: Tensor, shape: tuple[int, ...] | list[int]) -> Tensor:
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.squeeze(0)
    return value.expand(shape)


def with_items(x: Tensor, index: Any, value: TensorLike) -> Tensor:
    """What `x` is after `x[index] = value`."""
    value = operands(x, value)[1].astype(x.dtype)
    if isinstance(index, Traced) and index._dtype == bool_ and value.numel() == 1:
        mask: Any = index
        return x.masked_fill(mask[(..., *[None] * (x.ndim - mask.ndim))], value.reshape(()))
    selection = _select(x.shape, index)
    if selection.tensors or any(window.step != 1 for window in selection.windows):
        places = arange(x.numel()).reshape(x.shape)[index]
        updates = _stretched(value, places.shape)
        return call("scatter_points", x.reshape(-1), [places], updates, _OVERWRITE).reshape(x.shape)
    # A window needs no indices, so it stays shardable.
    sizes = [len(window) for window in selection.windows]
    block = _stretched(value, selection.shape).reshape(sizes)
    if 0 in sizes:
        return x
    margins = [
        (dim, window.start, size - window.stop)
        for dim, (window, size) in enumerate(zip(selection.windows, x.shape, strict=True))
    ]
    inside = call("pad", ones(sizes, dtype=x.dtype), margins, _PAD_CONSTANT, None)
    return where(inside.astype(bool_), call("pad", block, margins, _PAD_CONSTANT, None), x)


def gather(
    x: TensorLike, dim: Any = None, index: TensorLike | None = None, *, axis: int | None = None
) -> Tensor:
    """PyTorch's `gather(x, dim, index)`. Paddle's `gather(x, index, axis)` is `index_select`."""
    if isinstance(dim, int) and index is not None:
        return call("gather_elements", as_tensor(x), dim, as_tensor(index))
    return index_select(x, dim, index, axis=axis)


def index_select(
    x: TensorLike, dim: Any = None, index: Any = None, *, axis: int | None = None
) -> Tensor:
    """Takes PyTorch's order of arguments, (x, dim, index), or Paddle's, (x, index, axis)."""
    if dim is not None and not isinstance(dim, int):
        dim, index = index, dim
    if index is None:
        raise error("this function needs a tensor of indices")
    return call("index_select", as_tensor(x), either(dim, axis) or 0, as_tensor(index))


def take_along_dim(
    x: TensorLike, indices: TensorLike, dim: int | None = None, *, axis: int | None = None
) -> Tensor:
    return call("take_along_dim", as_tensor(x), needed(dim, axis), as_tensor(indices))


def _write(
    name: str, x: TensorLike, dim: int, index: TensorLike, src: TensorLike, how: int
) -> Tensor:
    x, src = operands(x, src)
    return call(name, x, dim, as_tensor(index), src, how)


def scatter(x: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """An index that repeats gets the mean of its updates."""
    return _write("scatter_elements", x, dim, index, src, _OVERWRITE)


def scatter_add(x: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    return _write("scatter_elements", x, dim, index, src, _ADD)


def index_copy(x: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    return _write("scatter_slices", x, dim, index, source, _OVERWRITE)


def index_add(x: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    return _write("scatter_slices", x, dim, index, source, _ADD)


def index_put(
    x: TensorLike, indices: tuple[TensorLike, ...], values: TensorLike, accumulate: bool = False
) -> Tensor:
    x, values = operands(x, values)
    if not indices:
        raise error("index_put needs at least one tensor of indices")
    coordinates = [as_tensor(index) for index in indices]
    return call("scatter_points", x, coordinates, values, _ADD if accumulate else _OVERWRITE)
