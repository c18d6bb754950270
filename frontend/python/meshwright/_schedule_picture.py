"""Draws the order that the compiler's scheduler gives to equal stages."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from meshwright import _native, _svg
from meshwright._errors import error
from meshwright._mesh import get_mesh

if TYPE_CHECKING:
    from meshwright._pipeline import Pipeline

# A stage's chunks take turns at the two shades.
_COLOURS = {"F": ("#6b9be8", "#a9c5f3"), "B": ("#f0a550", "#f7cd9b"), "W": ("#62bd8e", "#a5dbbf")}
_LEFT, _WIDTH, _ROW = 56, 840, 24
# More would make a picture of megabytes, in which no call could be seen.
_MOST_FORWARD_CALLS = 8192


def _virtual_stages(pipeline: Pipeline) -> int:
    if pipeline.virtual_stages is not None:
        return pipeline.virtual_stages
    return 2 if pipeline.schedule in ("vpp", "zb-v") else 1


def _known_stages(pipeline: Pipeline) -> int | None:
    if pipeline.axis is None:
        return 1
    if (mesh := get_mesh()) is not None and pipeline.axis in mesh.dim_names:
        return mesh.get_dim_size(pipeline.axis)
    return len(pipeline.table) or None


def _forward_calls(pipeline: Pipeline, stages: int) -> int:
    return stages * _virtual_stages(pipeline) * pipeline.micro_batches


def draw_schedule(pipeline: Pipeline, stages: int | None = None) -> _svg.Picture:
    """The pipeline's calls, if F, B and W take the same time on each stage and transfers none.

    By default the number of stages comes from the mesh of `set_mesh`, or from the table.
    """
    stages = _known_stages(pipeline) if stages is None else stages
    if stages is None:
        raise error(f"the size of the axis '{pipeline.axis}' is unknown; pass stages=")
    virtual, count = _virtual_stages(pipeline), pipeline.micro_batches
    if min(map(operator.index, (stages, virtual, count))) < 1:
        raise error("a schedule needs at least one stage, virtual stage and micro-batch")
    if _forward_calls(pipeline, stages) > _MOST_FORWARD_CALLS:
        raise error(
            f"a picture has room for {_MOST_FORWARD_CALLS} forward calls, and this schedule has "
            f"{_forward_calls(pipeline, stages)}; draw fewer micro-batches, or save_report()"
        )
    calls = _native.play_schedule(
        pipeline.schedule, list(pipeline.table), stages, stages * virtual, count
    )
    length = max(end for *_, end in calls)
    scale, row = min(30.0, _WIDTH / length), max(12, min(_ROW, 480 // stages))
    elements = []
    for stage in range(stages):
        y = stage * row
        elements.append(_svg.text(f"stage {stage}", 0, y + row / 2 - 1, "start", fill=_svg.FAINT))
        lane = {"x": _LEFT, "y": y, "width": length * scale, "height": row - 2}
        elements.append(_svg.element("rect", (), fill=_svg.ABSENT, **lane))
    for stage, kind, chunk, micro_batch, begin, end in calls:
        x, y, width = _LEFT + begin * scale, stage * row, (end - begin) * scale
        name, turn = f"{kind}{micro_batch}", chunk // stages
        box = {"x": x, "y": y, "width": width - 1 if width > 4 else width, "height": row - 2}
        hint = _svg.tooltip(
            f"{name} on stage {stage}" + (f", chunk {chunk}" if virtual > 1 else "")
        )
        elements.append(_svg.element("rect", [hint], fill=_COLOURS[kind][turn % 2], **box))
        fitting = (t for t in (name, name[1:]) if _svg.LETTER_WIDTH * len(t) + 6 <= width)
        if label := next(fitting, ""):
            elements.append(_svg.text(label, x + width / 2, y + row / 2 - 1, pointer_events="none"))
    splits = any(kind == "W" for _, kind, *_ in calls)
    key = "F forward, B backward" + (", W weight gradients" if splits else "")
    key += ". The times are idealized; a report predicts the model's."
    elements.append(_svg.text(key, 0, stages * row + 8, "start", fill=_svg.FAINT))
    title = f"{pipeline.schedule}: {count} micro-batch{'es' if count > 1 else ''}"
    title += f", {virtual} virtual stages" if virtual > 1 else ""
    width = max(_LEFT + length * scale, _svg.LETTER_WIDTH * len(key))
    return _svg.picture(width, stages * row + 14, title, elements)


def schedule_svg(pipeline: Pipeline, stages: int | None = None) -> str | None:
    """Nothing if it cannot be drawn, so that a notebook shows the text instead."""
    stages = stages or _known_stages(pipeline)
    if stages is None or _forward_calls(pipeline, stages) > _MOST_FORWARD_CALLS:
        return None
    return draw_schedule(pipeline, stages).svg
