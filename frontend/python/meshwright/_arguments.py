"""The several ways in which users of PyTorch, Paddle and NumPy spell one argument."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from meshwright._errors import error

Dims: TypeAlias = int | Sequence[int]
T = TypeVar("T")


def either(value: T, synonym: T | None) -> T:
    """For `dim` and `axis`, and the like."""
    return value if synonym is None else synonym


def needed(dim: T | None, axis: T | None) -> T:
    found = either(dim, axis)
    if found is None:
        raise error("this function needs a dimension; pass dim= or axis=")
    return found


def integers(value: Any) -> tuple[int, ...]:
    """From one, from a list, or from the `*sizes` of a call that was given either."""
    if not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return (operator.index(value),)
    return tuple(number for item in value for number in integers(item))


def dim_of(dim: int, rank: int) -> int:
    dim = operator.index(dim)
    if not -rank <= dim < rank:
        raise error(f"there is no dimension {dim} among {rank}; use one in [{-rank}, {rank})")
    return dim % rank


def per_dimension(value: Dims, count: int) -> tuple[int, ...]:
    numbers = integers(value)
    if len(numbers) not in (1, count):
        raise error(f"expected one number or {count}, and got {list(numbers)}")
    return numbers * (count // len(numbers))
