"""Draws a tensor as a matrix with a colour for each shard, beside the ranks that hold them."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from meshwright import _svg
from meshwright._blocks import Block
from meshwright._errors import error, user_line
from meshwright._mesh import ProcessMesh, mesh_or_default
from meshwright._mesh_picture import Drawn, draw_cells
from meshwright._placements import Layout, Placements, sharding_text
from meshwright._sharding import Mark, _describe, marked_block

if TYPE_CHECKING:
    from meshwright._state import Variable

Range: TypeAlias = tuple[int, int]
# A block, and the row-major positions in it that a rank holds.
Shard: TypeAlias = tuple[Block, Range]
# Along each side. Of a tensor in finer stripes than these, only the start is drawn.
_MOST_RANGES = 24
_MARGIN = 18


def _merged(dims: Sequence[Sequence[Range]], sizes: Sequence[int]) -> list[Range]:
    """The first few ranges that a block has along the dimension which merges these."""
    merged = [(0, 1)]
    for ranges, size in zip(dims, sizes, strict=True):
        if list(ranges) == [(0, size)]:
            merged = [(begin * size, end * size) for begin, end in merged]
            continue
        starts = (index * size for pair in merged for index in range(*pair))
        longer = ((start + begin, start + end) for start in starts for begin, end in ranges)
        merged = list(itertools.islice(longer, _MOST_RANGES + 1))
    return merged


def _ranges_at(ranges: Sequence[Range], positions: Range) -> Iterator[Range]:
    passed = 0
    for begin, end in ranges:
        first, last = (begin + position - passed for position in positions)
        if max(begin, first) < min(end, last):
            yield max(begin, first), min(end, last)
        passed += end - begin


def _boxes_of_flat_range(begin: int, end: int, width: int) -> Iterator[tuple[Range, Range]]:
    """The rest of a row, whole rows, and the start of a row."""
    while begin < end:
        row, column = divmod(begin, width)
        rows = 0 if column else (end - begin) // width
        columns = width if rows else min(width - column, end - begin)
        yield (row, row + (rows or 1)), (column, column + columns)
        begin += (rows or 1) * columns


class _Matrix:
    """Its columns are the tensor's dimensions from the last one that is split."""

    def __init__(self, shape: Sequence[int], shards: Sequence[Shard]) -> None:
        blocks = {block for block, _ in shards}
        split = [dim for dim, size in enumerate(shape) if any(b.shape[dim] < size for b in blocks)]
        self.shape, self.cut = shape, max([1, *split]) if len(shape) > 1 else 0
        self.sides = (slice(self.cut), slice(self.cut, None))
        self.ranges = {b: [_merged(b.ranges[s], shape[s]) for s in self.sides] for b in blocks}
        self.drawn = [math.prod(shape[side]) for side in self.sides]
        for pair in self.ranges.values():
            for side, ranges in enumerate(pair):
                if len(ranges) > _MOST_RANGES:
                    self.drawn[side] = min(self.drawn[side], ranges[-1][0])

    def boxes(self, shard: Shard) -> Iterator[tuple[int, int, int, int]]:
        """Left, top, width and height, in elements."""
        block, flat = shard
        rows, columns = self.ranges[block]
        for own in _boxes_of_flat_range(*flat, math.prod(block.shape[self.cut :])):
            pairs = itertools.product(_ranges_at(rows, own[0]), _ranges_at(columns, own[1]))
            for (top, bottom), (left, right) in pairs:
                down, across = min(bottom, self.drawn[0]) - top, min(right, self.drawn[1]) - left
                if down > 0 and across > 0:
                    yield left, top, across, down

    def caption(self, side: int) -> str:
        sizes, drawn = self.shape[self.sides[side]], self.drawn[side]
        return " x ".join(map(str, sizes)) + (
            f", first {drawn}" if drawn < math.prod(sizes) else ""
        )


def _ranks_text(ranks: Sequence[int]) -> str:
    listed = ", ".join(map(str, ranks[:4])) + (", …" if len(ranks) > 4 else "")
    return f"rank{'s' if len(ranks) > 1 else ''} {listed}"


def _slice_text(shard: Shard) -> str:
    block, (begin, end) = shard
    dims = (
        " + ".join(f"{a}:{b}" for a, b in ranges[:3]) + (" + …" if len(ranges) > 3 else "")
        for ranges in block.ranges
    )
    part = "" if end - begin == block.size else f"elements {begin}:{end} of "
    return f"{part}[{', '.join(dims)}]"


def _draw_matrix(shape: Sequence[int], holders: Mapping[Shard, list[int]]) -> Drawn:
    matrix = _Matrix(shape, list(holders))
    width, height = 300, 180 if matrix.cut else 36
    scale_y, scale_x = height / max(matrix.drawn[0], 1), width / max(matrix.drawn[1], 1)
    inner = [_svg.element("rect", width=width, height=height, fill=_svg.ABSENT)]
    for index, (shard, ranks) in enumerate(holders.items()):
        boxes, label = list(matrix.boxes(shard)), _ranks_text(ranks)
        path = _svg.element(
            "path",
            [_svg.tooltip(f"{_slice_text(shard)} on {label}")],
            d="".join(f"M{x} {y}h{across}v{down}h{-across}z" for x, y, across, down in boxes),
            transform=f"scale({scale_x} {scale_y})",
            fill=_svg.colour(index, len(holders)),
        )
        inner.append(path)
        inner += [
            _svg.text(label, (x + across / 2) * scale_x, (y + down / 2) * scale_y)
            for x, y, across, down in boxes
            if across * scale_x > _svg.LETTER_WIDTH * len(label) and down * scale_y > 12
        ]
    upright = f"translate(6 {_MARGIN + height / 2}) rotate(-90)"
    elements = [
        _svg.text(matrix.caption(1), _MARGIN + width / 2, 6, fill=_svg.FAINT),
        _svg.text(matrix.caption(0), 0, 0, fill=_svg.FAINT, transform=upright),
        _svg.element("g", inner, transform=f"translate({_MARGIN} {_MARGIN})"),
    ]
    return Drawn(elements, _MARGIN + width, _MARGIN + height)


def _picture(
    title: str, shape: Sequence[int], mesh: ProcessMesh, held: Mapping[int, Shard]
) -> _svg.Picture:
    holders: dict[Shard, list[int]] = {}
    for rank, (block, flat) in held.items():
        if flat[0] < flat[1]:
            holders.setdefault((block, flat), []).append(rank)
    colours = {
        rank: _svg.colour(index, len(holders))
        for index, ranks in enumerate(holders.values())
        for rank in ranks
    }
    matrix = _draw_matrix(shape, holders)
    cells = draw_cells(
        mesh,
        lambda rank: colours.get(rank, _svg.ABSENT),
        lambda rank: f"rank {rank}: {_slice_text(held[rank]) if rank in colours else 'nothing'}",
    )
    left = matrix.width + 28
    beside = _svg.element("g", cells.elements, transform=f"translate({left} {_MARGIN})")
    height = max(matrix.height, _MARGIN + cells.height)
    return _svg.picture(left + cells.width, height, title, [*matrix.elements, beside])


def marked_picture(mark: Mark, shape: tuple[int, ...], name: str | None = None) -> _svg.Picture:
    layout = Layout.from_native(_describe(mark, shape))
    mesh = layout.mesh or ProcessMesh([0])
    blocks = {rank: marked_block(mark, shape, rank) for rank in mesh.process_ids}
    held = {rank: (block, (0, block.size)) for rank, block in blocks.items() if block is not None}
    placed = zip(mesh.dim_names, layout.placements, strict=False)
    partial = [axis for axis, placement in placed if placement.is_partial()]
    suffix = f", partial over {', '.join(partial)}" if partial else ""
    return _picture(f"{name or ''} {list(shape)}{suffix}".lstrip(), shape, mesh, held)


def variable_picture(variable: Variable) -> _svg.Picture | None:
    """As it lies in the program that trains it, or else as it is marked."""
    mark, shape = variable._mark, variable.shape
    if variable._placed is None:
        return None if mark is None else marked_picture(mark, shape, variable.name)
    program, name = variable._placed
    ranks = list(range(program.store.runner.world_size()))
    if len(ranks) == 1:
        return None
    mesh = None if mark is None else Layout.from_native(_describe(mark, shape)).mesh
    if mesh is None or mesh.size < len(ranks):
        mesh = ProcessMesh(ranks, ["rank"])
    found = {rank: program.held(name, rank) for rank in ranks}
    held = {r: (own.block, (own.range.start, own.range.stop)) for r, own in found.items() if own}
    return _picture(f"{name} {list(shape)}", shape, mesh, held)


def draw_sharding(
    shape: Sequence[int], mesh: ProcessMesh | None, placements: Placements
) -> _svg.Picture:
    """Which rank would hold what of a tensor that `shard_tensor` marks so."""
    shape = getattr(shape, "shape", shape)
    if not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in shape):
        raise error(f"draw_sharding takes an array or its shape, such as [8, 4], not {shape!r}")
    shape = [int(size) for size in shape]
    mark = Mark(sharding_text(mesh_or_default(mesh), placements, shape), user_line())
    return marked_picture(mark, tuple(shape))
