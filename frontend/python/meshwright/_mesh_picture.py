"""Draws a mesh as panels of cells. Its last two axes lie within a panel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from meshwright import _svg

if TYPE_CHECKING:
    from meshwright._mesh import ProcessMesh

_WIDTH = 640
_GAP, _CAPTION = 14, 16
_MOST_COLUMNS = 32


class Drawn(NamedTuple):
    elements: list[str]
    width: float
    height: float


def _panels(mesh: ProcessMesh) -> tuple[list[tuple[str, list[int]]], int, str]:
    """Each panel's caption and ranks, the length of a row, and which way the axes run."""
    axes = [(name, size) for name, size in zip(mesh.dim_names, mesh.shape, strict=True) if size > 1]
    if not axes:
        return [("", mesh.process_ids)], 1, ""
    (across, columns), outer = axes[-1], axes[:-1]
    directions = f"{across} →"
    if outer and columns <= _MOST_COLUMNS:
        directions += f"   {outer.pop()[0]} ↓"
    sizes = [size for _, size in outer]
    captions = [
        ", ".join(f"{name} {at}" for (name, _), at in zip(outer, place, strict=True))
        for place in np.ndindex(*sizes)
    ]
    ranks = mesh.mesh.reshape(len(captions), -1).tolist()
    return list(zip(captions, ranks, strict=True)), min(columns, _MOST_COLUMNS), directions


def draw_cells(
    mesh: ProcessMesh, fill_of: Callable[[int], str], describe: Callable[[int], str]
) -> Drawn:
    panels, columns, directions = _panels(mesh)
    rows = math.ceil(len(panels[0][1]) / columns)
    size = max(5, min(32, 320 // rows, int(math.sqrt(_WIDTH * 160 / mesh.size)), _WIDTH // columns))
    caption = _CAPTION if len(panels) > 1 else 0
    width = max(columns * size, _svg.LETTER_WIDTH * len(panels[-1][0])) + _GAP
    height = rows * size + caption + 6
    across = min(len(panels), max(1, int((_WIDTH + _GAP) // width)))
    elements = []
    for number, (title, ranks) in enumerate(panels):
        left, top = number % across * width, number // across * height
        if title:
            elements.append(_svg.text(title, left, top + 6, "start", fill=_svg.FAINT))
        for index, rank in enumerate(ranks):
            x, y = left + index % columns * size, top + caption + index // columns * size
            side = size - (2 if size > 16 else 1)
            box = {"x": x, "y": y, "width": side, "height": side, "fill": fill_of(rank)}
            hint = [_svg.tooltip(describe(rank))]
            elements.append(_svg.element("rect", hint, data_rank=rank, **box))
            if side >= _svg.LETTER_WIDTH * len(str(mesh.size)) + 6:
                label = _svg.text(str(rank), x + side / 2, y + side / 2, pointer_events="none")
                elements.append(label)
    bottom = math.ceil(len(panels) / across) * height
    elements.append(_svg.text(directions, 0, bottom + 2, "start", fill=_svg.FAINT))
    return Drawn(elements, max(across * width, _svg.LETTER_WIDTH * len(directions)), bottom + 10)


def mesh_picture(mesh: ProcessMesh) -> _svg.Picture:
    places = dict(zip(mesh.process_ids, np.ndindex(*mesh.shape), strict=True))

    def describe(rank: int) -> str:
        place = zip(mesh.dim_names, places[rank], strict=True)
        return f"rank {rank}: " + ", ".join(f"{name} {at}" for name, at in place)

    cells = draw_cells(mesh, lambda _: _svg.colour(0, 1), describe)
    title = ", ".join(map("{}={}".format, mesh.dim_names, mesh.shape))
    return _svg.picture(cells.width, cells.height, title, cells.elements)
