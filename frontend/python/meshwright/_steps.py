"""A finished trace, and the traces that a function keeps."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from meshwright import _clock, _native
from meshwright._batches import Input
from meshwright._errors import warn
from meshwright._interruptible import interruptibly
from meshwright._programs import Program
from meshwright._tensor import Tensor
from meshwright._tracing import Trace
from meshwright._trees import rebuilt

LOSS = "loss"
# Each trace holds a compiler's context and a compiled program.
_MOST_TRACES = 256
_MOST_TRACES_OF_A_BATCH = 8
_SETTINGS_CHANGE = (
    "the step is compiled again and again, because a number or a layer that it uses keeps "
    "changing; pass such a number as a float argument, and give the optimizer a schedule"
)
_BATCHES_CHANGE = (
    "the step is compiled again and again, because its arguments' shapes, or an int or a string "
    "among them, keep changing; pad batches to a few shapes, and pass a count as an array"
)


class Mode(enum.Enum):
    CALL = enum.auto()
    TRAIN = enum.auto()
    EVALUATE = enum.auto()
    PREDICT = enum.auto()  # Evaluation with no loss.
    DIFFERENTIATE = enum.auto()


@dataclass(eq=False)
class Step:
    trace: Trace
    mode: Mode
    for_cuda: bool
    inputs: list[Input]
    # What the function returned, and each leaf's kind (metric, output or fixed) and name.
    result: Any
    leaves: list[tuple[str, str, Any]]
    compiled: _native.Program | None = None
    # The parameters that it changes, once it is compiled.
    updated: frozenset[str] | None = None
    program: Program | None = None
    own_state: list[str] = field(default_factory=list)
    settings: Hashable = ()
    checked_at: int = -1
    used_at: int = 0

    @property
    def trains(self) -> bool:
        return self.mode is Mode.TRAIN

    def planned(self) -> _native.Graph:
        """Its graph, once the search has settled what `auto` leaves to it."""
        interruptibly(lambda: self.trace.graph.search(self.trains, self.for_cuda))
        return self.trace.graph

    def results(self, metrics: Mapping[str, float]) -> Any:
        assert self.program is not None
        if isinstance(self.result, Tensor) and self.leaves[0][0] == "metric":
            return self.result.dtype.type(metrics[LOSS])
        has_outputs = any(kind == "output" for kind, _, _ in self.leaves)
        outputs = self.program.store.runner.outputs() if has_outputs else {}

        def value(kind: str, name: str, leaf: Any) -> Any:
            if kind == "metric":
                return leaf.dtype.type(metrics[LOSS])
            return outputs[name][()] if kind == "output" else leaf

        return rebuilt(self.result, (value(*entry) for entry in self.leaves))


class Steps:
    """By the kind of batch. Those that were used longest ago make room for new ones."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Step]] = {}
        self._uses = itertools.count(1)

    def find(self, key: Hashable, settings: Hashable) -> Step | None:
        for step in self._by_key.get(key, ()):
            if step.settings != settings:
                continue
            if step.checked_at == _clock.now or step.trace.is_current():
                step.checked_at, step.used_at = _clock.now, next(self._uses)
                return step
        return None

    def add(self, key: Hashable, step: Step) -> Step | None:
        """Returns the one that is dropped for it, if any."""
        step.used_at = next(self._uses)
        self._by_key.setdefault(key, []).insert(0, step)
        if len(self._by_key[key]) > _MOST_TRACES_OF_A_BATCH:
            warn([_SETTINGS_CHANGE])
            return self._drop_oldest([key])
        if sum(map(len, self._by_key.values())) > _MOST_TRACES:
            warn([_BATCHES_CHANGE])
            return self._drop_oldest(list(self._by_key))
        return None

    def _drop_oldest(self, keys: list[Hashable]) -> Step:
        entries = ((key, step) for key in keys for step in self._by_key[key])
        key, step = min(entries, key=lambda entry: entry[1].used_at)
        self._by_key[key].remove(step)
        if not self._by_key[key]:
            del self._by_key[key]
        return step
