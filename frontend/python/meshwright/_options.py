"""The keywords of Trainer, function and run, and the plan that they make."""

from __future__ import annotations

import dataclasses
import difflib
import json
import math
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from meshwright import _native
from meshwright._arrays import precision_name
from meshwright._errors import ArgumentError, error
from meshwright._mesh import ProcessMesh
from meshwright._pipeline import Pipeline
from meshwright._state import Variable
from meshwright._tracing import located
from meshwright.nn._module import Layer

Path: TypeAlias = str | os.PathLike[str]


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


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/python.md describes each."""

    model: Layer | Mapping[str, Layer | Variable] | None = None
    mesh: ProcessMesh | None = None
    plan: Path | None = None
    pipeline: Pipeline | None = None
    target: str = "cpu"
    seed: int | None = None
    threads: int = 0
    timeout: float = 1800
    tf32: bool = False
    zero: Zero | None = None
    recompute: str | Sequence[str] = ()
    precision: Any = None
    auto: int | None = None
    cpu: str | None = None
    cluster: Path | None = None
    memory_gib: float | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Options:
        known = sorted(field.name for field in dataclasses.fields(cls))
        for name in sorted(keywords.keys() - known):
            nearest = "".join(f", such as {n}=" for n in difflib.get_close_matches(name, known, 1))
            raise error(
                f"there is no option {name}=; use another{nearest}, or write a plan's field in "
                f"plan=. The options are {', '.join(known)}",
                kind=ArgumentError,
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.target not in ("cpu", "cuda"):
            raise error(f"the target is 'cpu' or 'cuda', not {self.target!r}")
        if self.cpu is not None and (self.target != "cpu" or not isinstance(self.cpu, str)):
            raise error("cpu= takes a name such as 'x86-64-v3', and only with the target 'cpu'")
        if not 0 <= self.threads <= 4096 or not self.timeout > 0:
            raise error("threads is from 0 to 4096, and timeout is a number of seconds above 0")
        if self.precision is not None:
            precision_name(self.precision)
        if self.pipeline is not None and not isinstance(self.pipeline, Pipeline):
            raise error(f"pipeline= takes a meshwright.Pipeline, and not {self.pipeline!r}")
        if self.zero is not None and not isinstance(self.zero, Zero):
            raise error(f"zero= takes a meshwright.Zero, and not {self.zero!r}")
        if not isinstance(self.plan, str | os.PathLike | None):
            raise error(f"plan= takes a plan's text or a pathlib.Path, and not {self.plan!r}")

    @property
    def for_cuda(self) -> bool:
        return self.target == "cuda"


def _plan_fields(options: Options) -> dict[str, object]:
    fields: dict[str, object] = {}
    if recompute := options.recompute:
        patterns = [recompute] if isinstance(recompute, str) else recompute
        if not isinstance(patterns, Sequence) or not all(isinstance(p, str) for p in patterns):
            raise error(
                f'recompute= takes patterns of layers, such as "blocks.*", not {recompute!r}'
            )
        fields["recompute"] = list(patterns)
    if options.zero is not None:
        fields["zero"] = {
            name: value.item() if hasattr(value, "item") else value
            for name, value in vars(options.zero).items()
            if value is not None
        }
    if (auto := options.auto) is not None:
        if isinstance(auto, bool) or not isinstance(auto, numbers.Integral):
            raise error(f"auto= takes the number of ranks to plan for, and not {auto!r}")
        fields["auto"] = {"ranks": int(auto)}
    if (cluster := options.cluster) is not None:
        if not isinstance(cluster, str | os.PathLike):
            raise error(f"cluster= takes a name such as 'h100' or a file, and not {cluster!r}")
        # In a plan's file, a path would start from that file's folder.
        is_file = isinstance(cluster, os.PathLike) or os.path.isfile(cluster)
        fields["cluster"] = os.path.abspath(cluster) if is_file else cluster
    if (memory := options.memory_gib) is not None:
        if not isinstance(memory, numbers.Real) or not 0 < float(memory) < math.inf:
            raise error(f"memory_gib= takes a number above 0, and not {memory!r}")
        fields["memory_gib"] = float(memory)
    return fields


def _as_text(name: str, value: object) -> str:
    if isinstance(value, Mapping):
        return f"{name} {{ {' '.join(_as_text(*field) for field in value.items())} }}"
    return f"{name}: {json.dumps(value, ensure_ascii=False)}"


def _with_fields(plan: str, fields: Mapping[str, object]) -> str:
    """A plan, in either format, with these too. Its own lines keep their numbers."""
    if not fields:
        return plan
    if "auto" in fields and re.search(r'(?m)^[^#\n]*\bauto"?\s*:?\s*\{', plan):
        raise error("the plan has `auto` too; give the trainer one of the two")
    opening, brace, rest = plan.partition("{")
    if brace and not opening.strip("\ufeff \t\r\n"):
        comma = "" if rest.lstrip().startswith("}") else ", "
        return f"{opening}{json.dumps(fields)[:-1]}{comma}{rest}"
    return "\n".join([plan, *(_as_text(*field) for field in fields.items())])


class GraphMaker:
    """Starts each trace's graph. A plan's file is read once."""

    def __init__(self, options: Options, seed: int) -> None:
        self._options, self._seed = options, seed
        if isinstance(options.plan, os.PathLike):
            with open(options.plan, encoding="utf-8") as file:
                text, name = file.read(), os.fspath(options.plan)
        else:
            text, name = options.plan or "", ""
        self._text = _with_fields(text, _plan_fields(options))
        self._name = name or "plan" * bool(self._text)

    def __call__(self) -> _native.Graph:
        options = self._options
        mesh = "" if options.mesh is None else options.mesh._text()
        with located():
            graph = _native.Graph(self._text, self._name, mesh, self._seed)
            if options.cpu is not None:
                graph.set_cpu(options.cpu)
            if options.pipeline is not None:
                place = graph.place(graph.main(), *options.pipeline._line, [], [])
                graph.declare_pipeline(place, options.pipeline._text())
        return graph
