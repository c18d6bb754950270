"""Settings that keywords add to a plan."""

from __future__ import annotations

import dataclasses
import json
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from meshwright._errors import error


@dataclass(frozen=True)
class Zero:
    """The fields of a plan's `zero`, which docs/memory.md describes. None leaves the default."""

    axis: str | None = None
    stage: int = 1
    _: dataclasses.KW_ONLY
    group_size: int | None = None
    partition: str | None = None
    bucket_mib: float | None = None
    keep_whole: int | None = None
    prefetch: int | None = None


def _as_text(name: str, value: object) -> str:
    if isinstance(value, Mapping):
        return f"{name} {{ {' '.join(_as_text(*field) for field in value.items())} }}"
    return f"{name}: {json.dumps(value, ensure_ascii=False)}"


def with_settings(
    plan: str, zero: Zero | None, recompute: str | Sequence[str], auto: int | None
) -> str:
    """A plan, in either format, with these too. Its own lines keep their numbers."""
    patterns = [recompute] if isinstance(recompute, str) else recompute
    if not isinstance(patterns, Sequence) or not all(isinstance(p, str) for p in patterns):
        raise error(f'recompute= takes patterns of layers, such as "blocks.*", not {recompute!r}')
    if zero is not None and not isinstance(zero, Zero):
        raise error(f"zero= takes a meshwright.Zero, and not {zero!r}")
    settings: dict[str, object] = {"recompute": list(patterns)} if patterns else {}
    if zero is not None:
        settings["zero"] = {
            name: value.item() if hasattr(value, "item") else value
            for name, value in vars(zero).items()
            if value is not None
        }
    if auto is not None:
        if isinstance(auto, bool) or not isinstance(auto, numbers.Integral):
            raise error(f"auto= takes the number of ranks to plan for, and not {auto!r}")
        if re.search(r'(?m)^[^#\n]*\bauto"?\s*:?\s*\{', plan):
            raise error("the plan has `auto` too; give the trainer one of the two")
        settings["auto"] = {"ranks": int(auto)}
    if not settings:
        return plan
    opening, brace, rest = plan.partition("{")
    if brace and not opening.strip("\ufeff \t\r\n"):
        comma = "" if rest.lstrip().startswith("}") else ", "
        return f"{opening}{json.dumps(settings)[:-1]}{comma}{rest}"
    return "\n".join([plan, *(_as_text(*field) for field in settings.items())])
