"""Which elements of a tensor a rank holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meshwright._arrays import Array


class Block(NamedTuple):
    """The product of each dimension's ascending (begin, end) ranges."""

    ranges: tuple[tuple[tuple[int, int], ...], ...]

    @classmethod
    def from_native(cls, ranges: Sequence[Sequence[Sequence[int]]]) -> Block:
        return cls(tuple(tuple((begin, end) for begin, end in pairs) for pairs in ranges))

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Block:
        return cls(tuple(((0, size),) for size in shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(sum(end - begin for begin, end in pairs) for pairs in self.ranges)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offset(self) -> tuple[int, ...]:
        return tuple(pairs[0][0] for pairs in self.ranges)

    def of(self, whole: Array) -> Array:
        """A copy of its elements. It has some."""
        indices = [np.concatenate([np.arange(*pair) for pair in pairs]) for pairs in self.ranges]
        return np.array(whole[np.ix_(*indices)], order="C")


class Held(NamedTuple):
    """The elements of `block` at the row-major positions `range`."""

    dtype: str
    block: Block
    is_flat: bool
    range: slice

    def whole(self) -> Held:
        return self._replace(is_flat=False, range=slice(0, self.block.size))
