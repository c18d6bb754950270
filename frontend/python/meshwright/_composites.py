"""Functions that are written with the package's others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meshwright._arguments import dim_of, either, needed
from meshwright._errors import error
from meshwright._shapes import broadcast_tensors, cat, stack
from meshwright._tracing import TensorLike, as_tensor

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


def cross(x: TensorLike, other: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    """Along the last dimension by default, as in NumPy and `torch.linalg`."""
    dim = either(dim, axis)
    left, right = broadcast_tensors(x, other)
    if left.size(dim) != 3:
        raise error(f"cross needs 3 elements along dimension {dim} of {list(left.shape)}")
    a, b = left.unbind(dim), right.unbind(dim)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim)


def cdist(x1: TensorLike, x2: TensorLike, p: float = 2.0) -> Tensor:
    """The distances between the rows of [..., n, features] and of [..., m, features]."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise error(f"cdist needs rows of one length, and got {[*x1.shape]} and {[*x2.shape]}")
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)


def cumprod(x: TensorLike, dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """Doubles its reach in each round. It only multiplies, so zeros have the right derivatives."""
    x = as_tensor(x)
    dim = dim_of(needed(dim, axis), x.ndim)
    x = x.clone() if x.is_floating_point() else x.long().clone()
    size, reach = x.shape[dim], 1
    while reach < size:
        done, rest = x.split([reach, size - reach], dim)
        x = cat([done, rest * x.narrow(dim, 0, size - reach)], dim)
        reach *= 2
    return x
