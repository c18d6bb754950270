"""Tensors that are made from nothing. Each rank makes only its own part."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from meshwright._arguments import Dims, either, integers
from meshwright._arrays import as_data, as_dtype, declared_type, float64, int64
from meshwright._errors import error
from meshwright._tracing import TensorLike, Traced, as_tensor, call

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


def full(shape: Dims, fill_value: TensorLike, dtype: Any = None) -> Tensor:
    if isinstance(fill_value, Traced):
        return as_tensor(fill_value, dtype).expand(integers(shape))
    element = as_data(fill_value, dtype)
    if element.ndim:
        raise error(f"fill_value is one number, not a tensor of shape {list(element.shape)}")
    return call("fill", integers(shape), element).astype(declared_type(fill_value, element, dtype))


def zeros(*sizes: Dims, shape: Dims = (), dtype: Any = None) -> Tensor:
    return full(integers(sizes or shape), 0, as_dtype(dtype))


def ones(*sizes: Dims, shape: Dims = (), dtype: Any = None) -> Tensor:
    return full(integers(sizes or shape), 1, as_dtype(dtype))


def full_like(x: TensorLike, fill_value: TensorLike, dtype: Any = None) -> Tensor:
    x = as_tensor(x)
    return full(x.shape, fill_value, either(x.dtype, dtype))


def zeros_like(x: TensorLike, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: TensorLike, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


def arange(start: float, end: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    if step == 0:
        raise error("the step of arange is 0")
    counter = call("iota", max(0, math.ceil((end - start) / step)))
    if any(as_data(number).dtype.kind == "f" for number in (start, end, step)):
        return (counter.astype(float64) * float(step) + float(start)).astype(as_dtype(dtype))
    if (start, step) != (0, 1):
        counter = counter * int(step) + int(start)
    return counter.astype(either(int64, dtype))


def linspace(start: float, end: float, steps: int, dtype: Any = None) -> Tensor:
    share = call("iota", steps).astype(float64) / max(steps - 1, 1)
    return (share * float(end) + (1 - share) * float(start)).astype(as_dtype(dtype))


def eye(rows: int, columns: int | None = None, dtype: Any = None) -> Tensor:
    return arange(rows)[:, None].eq(arange(either(rows, columns))).astype(as_dtype(dtype))


def _random(is_normal: bool, shape: Dims, dtype: Any) -> Tensor:
    if as_dtype(dtype).kind != "f":
        raise error(f"random numbers are floats, not {as_dtype(dtype)}; use randint for integers")
    return call("random", is_normal, integers(shape), as_dtype(dtype).name)


def rand(*sizes: Dims, shape: Dims = (), dtype: Any = None) -> Tensor:
    """Uniform in [0, 1), and new in each step."""
    return _random(False, integers(sizes or shape), dtype)


def randn(*sizes: Dims, shape: Dims = (), dtype: Any = None) -> Tensor:
    """Standard normal, and new in each step."""
    return _random(True, integers(sizes or shape), dtype)


def rand_like(x: Tensor, dtype: Any = None) -> Tensor:
    return _random(False, x.shape, either(x.dtype, dtype))


def randn_like(x: Tensor, dtype: Any = None) -> Tensor:
    return _random(True, x.shape, either(x.dtype, dtype))


def randint(low: int, high: int, shape: Dims, dtype: Any = None) -> Tensor:
    """Uniform in [low, high)."""
    if not 0 < high - low <= 2**32:
        raise error(f"randint needs from 1 to 2^32 values to choose from, not [{low}, {high})")
    offsets = (_random(False, shape, float64) * (high - low)).astype(int64)
    return (offsets + low).astype(either(int64, dtype))
