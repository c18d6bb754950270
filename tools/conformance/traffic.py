"""How many elements a choice of shardings moves between ranks, summed over the ranks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# For each dimension of a tensor, the mesh axes that split it, the major one first.
Layout = list[tuple[int, ...]]


@dataclass(frozen=True)
class Mesh:
    sizes: Sequence[int]

    def _blocks(self, shape: Sequence[int], layout: Layout) -> list[list[range]]:
        """What each rank holds, by the ceil rule."""
        blocks = []
        for coordinates in itertools.product(*map(range, self.sizes)):
            block = []
            for size, axes in zip(shape, layout, strict=True):
                position = 0
                for axis in axes:
                    position = position * self.sizes[axis] + coordinates[axis]
                most = math.ceil(size / self._ranks_along(axes))
                block.append(range(size)[position * most : (position + 1) * most])
            blocks.append(block)
        return blocks

    def _ranks_along(self, axes: Iterable[int]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def least_to_reshard(self, shape: Sequence[int], source: Layout, target: Layout) -> int:
        """Each rank receives just what it lacks."""
        moved = 0
        for has, needs in zip(
            self._blocks(shape, source), self._blocks(shape, target), strict=True
        ):
            shared = (
                range(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(has, needs, strict=True)
            )
            moved += math.prod(map(len, needs)) - math.prod(map(len, shared))
        return moved

    def plain_reshard(self, shape: Sequence[int], source: Layout, target: Layout) -> int:
        """Each dimension that changes is gathered, and then sliced anew."""
        kept = [old if old == new else () for old, new in zip(source, target, strict=True)]
        return self.least_to_reshard(shape, source, kept)

    def all_reduce(self, shape: Sequence[int], layout: Layout, axes: Iterable[int]) -> int:
        """A reduce-scatter and an all-gather, in each group of ranks along `axes`."""
        group = self._ranks_along(axes)
        held = sum(math.prod(map(len, block)) for block in self._blocks(shape, layout))
        return 2 * held * (group - 1) // group
