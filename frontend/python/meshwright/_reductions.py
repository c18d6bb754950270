"""Reductions, rankings and products. Each takes `dim` or `axis`, and `keepdim` or `keepdims`."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple

from meshwright._arguments import Dims, dim_of, either, integers, needed
from meshwright._elementwise import maximum, minimum
from meshwright._errors import error
from meshwright._tracing import TensorLike, Traced, View, as_tensor, call, call_all

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


class Picked(NamedTuple):
    values: Tensor
    indices: Tensor


def _over(dim: Dims | None, keepdim: bool) -> tuple[tuple[int, ...] | None, bool]:
    return None if dim is None else integers(dim), bool(keepdim)


def _refuse_out(out: object) -> None:
    """NumPy's functions pass `out=None` on to a tensor's methods."""
    if out is not None:
        raise error("a traced function cannot write to out=; use its result")


def _reduction(name: str) -> Callable[Concatenate[TensorLike, ...], Tensor]:
    def function(
        x: TensorLike,
        dim: Dims | None = None,
        keepdim: bool = False,
        *,
        axis: Dims | None = None,
        keepdims: bool = False,
        dtype: Any = None,
        out: None = None,
    ) -> Tensor:
        _refuse_out(out)
        over = _over(either(dim, axis), keepdim or keepdims)
        return call("reduction", name, as_tensor(x, dtype), over)

    function.__name__ = function.__qualname__ = name
    return function


sum = _reduction("sum")
mean = _reduction("mean")
prod = _reduction("prod")
amax = _reduction("amax")
amin = _reduction("amin")
logsumexp = _reduction("logsumexp")
any = _reduction("any")
all = _reduction("all")


def _extreme(name: str) -> Callable[Concatenate[TensorLike, ...], Any]:
    def function(
        x: TensorLike,
        dim: int | Tensor | None = None,
        keepdim: bool = False,
        *,
        axis: Dims | None = None,
        keepdims: bool = False,
        out: None = None,
    ) -> Any:
        """With `dim`, values and indices, as in PyTorch. With `axis` or neither, the values."""
        _refuse_out(out)
        if isinstance(dim, Traced):
            return (maximum if name == "max" else minimum)(x, dim)
        if dim is None:
            return call("reduction", f"a{name}", as_tensor(x), _over(axis, keepdim or keepdims))
        return Picked(*call_all("extreme", name == "max", as_tensor(x), dim, keepdim or keepdims))

    function.__name__ = function.__qualname__ = name
    return function


max = _extreme("max")
min = _extreme("min")


def _position(name: str) -> Callable[Concatenate[TensorLike, ...], Tensor]:
    def function(
        x: TensorLike,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        axis: int | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        x, dim, keepdim = as_tensor(x), either(dim, axis), bool(keepdim or keepdims)
        if dim is not None:
            return call_all("extreme", name == "argmax", x, dim, keepdim)[1]
        flat = call_all("extreme", name == "argmax", x.reshape(-1), 0, False)[1]
        return flat.reshape([1] * x.ndim) if keepdim else flat

    function.__name__ = function.__qualname__ = name
    return function


argmax = _position("argmax")
argmin = _position("argmin")


def _spread(name: str) -> Callable[Concatenate[TensorLike, ...], Tensor]:
    def function(
        x: TensorLike,
        dim: Dims | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        axis: Dims | None = None,
        keepdims: bool = False,
    ) -> Tensor:
        if isinstance(dim, bool):  # PyTorch's x.var(False).
            unbiased = dim
            dim = None
        over = _over(either(dim, axis), keepdim or keepdims)
        return call(name, as_tensor(x), over, either(float(unbiased), correction))

    function.__name__ = function.__qualname__ = name
    return function


var = _spread("var")
std = _spread("std")


def norm(
    x: TensorLike,
    p: float | str | None = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    axis: Dims | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The p-norm of the elements along `dim`, taken as one vector."""
    if isinstance(p, str) and p != "fro":
        raise error(f"there is no norm {p!r}; give a number, or 'fro'")
    over = _over(either(dim, axis), keepdim or keepdims)
    return call("norm", as_tensor(x), 2 if p in (None, "fro") else p, over)


def cumsum(x: TensorLike, dim: int | None = None, *, axis: int | None = None) -> Tensor:
    x, dim = as_tensor(x), either(dim, axis)
    return call("cumsum", x.reshape(-1) if dim is None else x, dim or 0, False, False)


def topk(
    x: TensorLike,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    axis: int | None = None,
) -> Picked:
    return Picked(*call_all("topk", as_tensor(x), k, either(dim, axis), bool(largest)))


def sort(
    x: TensorLike, dim: int = -1, descending: bool = False, *, axis: int | None = None
) -> Picked:
    """A stable sort. Its work grows as the square of the dimension's size."""
    x = as_tensor(x)
    dim = dim_of(either(dim, axis), x.ndim)
    return topk(x, x.shape[dim], dim, descending)


def argsort(
    x: TensorLike, dim: int = -1, descending: bool = False, *, axis: int | None = None
) -> Tensor:
    return sort(x, dim, descending, axis=axis).indices


def softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    return call("softmax", as_tensor(x), needed(dim, axis))


def log_softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    return call("log_softmax", as_tensor(x), needed(dim, axis))


def matmul(
    x: TensorLike, y: TensorLike, transpose_x: bool = False, transpose_y: bool = False
) -> Tensor:
    x, y = as_tensor(x), as_tensor(y)
    return call("matmul", x.mT if transpose_x else x, y.mT if transpose_y else y)


def einsum(equation: str, *operands: Any) -> Tensor:
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    if not operands:
        raise error("einsum needs at least one operand")
    return call("einsum", equation, [as_tensor(operand) for operand in operands])


def dot(x: TensorLike, y: TensorLike) -> Tensor:
    """Of two vectors, or of two batches of them."""
    return einsum("...i,...i->...", x, y)


def outer(x: TensorLike, y: TensorLike) -> Tensor:
    return einsum("i,j->ij", x, y)


def diagonal(x: TensorLike, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal becomes the last dimension."""
    x = as_tensor(x)
    planes = x.movedim((dim1, dim2), (-2, -1))
    planes = planes[..., builtins.max(-offset, 0) :, builtins.max(offset, 0) :]
    size = builtins.min(planes.shape[-2:])
    found = einsum("...ii->...i", planes[..., :size, :size])
    found._view = View(x, "diagonal", (offset, dim1, dim2), 0)
    return found


def trace(x: TensorLike) -> Tensor:
    return call("reduction", "sum", diagonal(x), _over(-1, False))
