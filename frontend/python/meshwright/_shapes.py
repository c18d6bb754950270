"""Functions that rearrange, cut, join and repeat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshwright._arguments import Dims, dim_of, either, integers, needed
from meshwright._errors import error
from meshwright._tracing import TensorLike, as_tensor, call, call_all

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


def reshape(x: TensorLike, *sizes: Dims, shape: Dims = ()) -> Tensor:
    return call("reshape", as_tensor(x), integers(sizes or shape))


def flatten(
    x: TensorLike,
    start_dim: int = 0,
    end_dim: int = -1,
    *,
    start_axis: int | None = None,
    stop_axis: int | None = None,
) -> Tensor:
    x = as_tensor(x)
    shape = x.shape or (1,)
    start = dim_of(either(start_dim, start_axis), len(shape))
    end = dim_of(either(end_dim, stop_axis), len(shape)) + 1
    if start >= end:
        raise error(f"flatten starts at dimension {start}, which is after its end, {end - 1}")
    return reshape(x, *shape[:start], math.prod(shape[start:end]), *shape[end:])


def unflatten(x: TensorLike, dim: int, sizes: Sequence[int]) -> Tensor:
    x = as_tensor(x)
    dim = dim_of(dim, x.ndim)
    return reshape(x, x.shape[:dim], sizes, x.shape[dim + 1 :])


def squeeze(x: TensorLike, dim: Dims | None = None, *, axis: Dims | None = None) -> Tensor:
    """Leaves a dimension whose size is not 1 as it is."""
    x, dim = as_tensor(x), either(dim, axis)
    dims = range(x.ndim) if dim is None else integers(dim)
    return call("squeeze", x, [d for d in dims if x.shape[dim_of(d, x.ndim)] == 1])


def unsqueeze(x: TensorLike, dim: Dims | None = None, *, axis: Dims | None = None) -> Tensor:
    return call("unsqueeze", as_tensor(x), integers(needed(dim, axis)))


def permute(x: TensorLike, *order: Dims, dims: Dims = ()) -> Tensor:
    return call("permute", as_tensor(x), integers(order or dims))


def swapaxes(x: TensorLike, dim0: int, dim1: int) -> Tensor:
    x = as_tensor(x)
    order = list(range(x.ndim))
    first, second = dim_of(dim0, x.ndim), dim_of(dim1, x.ndim)
    order[first], order[second] = second, first
    return permute(x, order)


def transpose(x: TensorLike, *dims: Dims, perm: Sequence[int] | None = None) -> Tensor:
    """Swaps two dimensions, as in PyTorch, or takes a list of all, as in Paddle and NumPy."""
    x = as_tensor(x)
    if len(dims) == 2:
        return swapaxes(x, *integers(dims))
    return permute(x, integers(dims or perm or range(x.ndim)[::-1]))


def movedim(x: TensorLike, source: Dims, destination: Dims) -> Tensor:
    x = as_tensor(x)
    sources, places = ([dim_of(d, x.ndim) for d in integers(ds)] for ds in (source, destination))
    if len(sources) != len(places):
        raise error(f"movedim needs a destination for each of {sources}, and got {places}")
    order = [dim for dim in range(x.ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return permute(x, order)


def expand(x: TensorLike, *sizes: Dims, shape: Dims = ()) -> Tensor:
    """A size of -1 keeps that dimension."""
    x, wanted = as_tensor(x), integers(sizes or shape)
    own = (-1,) * (len(wanted) - x.ndim) + x.shape
    return call(
        "stretch",
        x,
        [a if b == -1 else b for a, b in itertools.zip_longest(own, wanted) if b is not None],
    )


def broadcast_tensors(*tensors: TensorLike) -> list[Tensor]:
    return call_all("broadcast_together", _some(tensors))


def tile(x: TensorLike, *repeats: Dims) -> Tensor:
    return call("tile", as_tensor(x), integers(repeats))


def repeat_interleave(
    x: TensorLike, repeats: int, dim: int | None = None, *, axis: int | None = None
) -> Tensor:
    x, dim = as_tensor(x), either(dim, axis)
    return call("repeat_interleave", flatten(x) if dim is None else x, repeats, dim or 0)


def flip(x: TensorLike, *order: Dims, dims: Dims = (), axis: Dims | None = None) -> Tensor:
    return call("flip", as_tensor(x), integers(order or either(dims, axis)))


def roll(
    x: TensorLike, shifts: Dims, dims: Dims | None = None, *, axis: Dims | None = None
) -> Tensor:
    x, dims = as_tensor(x), either(dims, axis)
    if dims is None:
        return reshape(roll(flatten(x), shifts, 0), x.shape)
    return call("roll", x, integers(shifts), integers(dims))


def tril(x: TensorLike, diagonal: int = 0) -> Tensor:
    return call("triangle", as_tensor(x), False, diagonal)


def triu(x: TensorLike, diagonal: int = 0) -> Tensor:
    return call("triangle", as_tensor(x), True, diagonal)


def _some(tensors: Sequence[TensorLike]) -> list[Tensor]:
    if len(tensors) == 0:
        raise error("the list of tensors is empty; give at least one")
    return [as_tensor(tensor) for tensor in tensors]


def cat(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    return call("concatenate", _some(tensors), either(dim, axis))


def stack(tensors: Sequence[TensorLike], dim: int = 0, *, axis: int | None = None) -> Tensor:
    return call("stack", _some(tensors), either(dim, axis))


def split(
    x: TensorLike,
    split_size_or_sections: Dims | None = None,
    dim: int = 0,
    *,
    num_or_sections: Dims | None = None,
    axis: int | None = None,
) -> tuple[Tensor, ...]:
    """A number is the pieces' size, as in PyTorch; under Paddle's keywords it is their count."""
    x = as_tensor(x)
    dim = dim_of(either(dim, axis), x.ndim)
    size, sections = x.shape[dim], either(split_size_or_sections, num_or_sections)
    if isinstance(sections, Sequence):
        rest = size - sum(part for part in sections if part != -1)
        sizes = [rest if part == -1 else part for part in sections]
    elif sections is None or sections < 1:
        raise error(f"split needs a number above 0 or a list of sizes, and got {sections}")
    elif num_or_sections is not None or axis is not None:
        sizes = [size // sections] * sections
    else:
        sizes = [min(sections, size - start) for start in range(0, max(size, 1), sections)]
    return tuple(call_all("split", x, sizes, dim))


def chunk(
    x: TensorLike, chunks: int, dim: int = 0, *, axis: int | None = None
) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    dim = dim_of(either(dim, axis), x.ndim)
    if chunks < 1:
        raise error(f"cannot cut a tensor into {chunks} chunks; ask for at least one")
    return split(x, max(1, -(-x.shape[dim] // chunks)), dim)


def unbind(x: TensorLike, dim: int = 0, *, axis: int | None = None) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    dim = dim_of(either(dim, axis), x.ndim)
    return tuple(squeeze(piece, dim) for piece in split(x, [1] * x.shape[dim], dim))


def narrow(x: TensorLike, dim: int, start: int, length: int) -> Tensor:
    x = as_tensor(x)
    size = x.shape[dim_of(dim, x.ndim)]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise error(f"{length} elements from {start} do not lie in a dimension of size {size}")
    return call("slice", x, [(dim, first, first + length, 1)])


def meshgrid(*vectors: TensorLike, indexing: str = "ij") -> list[Tensor]:
    if indexing not in ("ij", "xy"):
        raise error(f"indexing is 'ij' or 'xy', not {indexing!r}")
    count = len(vectors)
    dims = [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else range(count)
    lines = [
        reshape(vector, [-1 if other == dim else 1 for other in range(count)])
        for vector, dim in zip(vectors, dims, strict=True)
    ]
    return broadcast_tensors(*lines)
