"""How the learning rate changes from step to step. The compiled step computes it."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from meshwright._errors import error


# Every step asks for the text, to notice a change of settings.
@functools.lru_cache(maxsize=16, typed=True)
def message_text(name: str, **fields: object) -> str:
    return f"{name} {{ {' '.join(f'{key}: {value}' for key, value in fields.items())} }}"


@dataclass(frozen=True)
class Schedule:
    """Any schedule may start with a warm-up, in which step t has the rate lr * t / warmup."""

    warmup: int = dataclasses.field(default=0, kw_only=True)

    def _text(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class LinearWarmup(Schedule):
    """The warm-up alone."""

    warmup: int = dataclasses.field(kw_only=False)

    def _text(self) -> str:
        return message_text("constant", warmup=operator.index(self.warmup))


@dataclass(frozen=True)
class _Decay(Schedule):
    steps: int
    min_lr: float = 0.0

    def _fields(self) -> dict[str, object]:
        steps, warmup = map(operator.index, (self.steps, self.warmup))
        return {"steps": steps, "warmup": warmup, "min_lr": float(self.min_lr)}


class CosineDecay(_Decay):
    """Falls along half a cosine to `min_lr` by step `steps`, and stays there."""

    def _text(self) -> str:
        return message_text("cosine", **self._fields())


class LinearDecay(_Decay):
    """Falls along a line to `min_lr` by step `steps`, and stays there."""

    def _text(self) -> str:
        return message_text("linear", **self._fields())


@dataclass(frozen=True)
class StepDecay(Schedule):
    """After the warm-up, multiplies the rate by `gamma` once in `step_size` steps."""

    step_size: int
    gamma: float = 0.1

    def _text(self) -> str:
        every, warmup = map(operator.index, (self.step_size, self.warmup))
        return message_text("exponential", gamma=float(self.gamma), every=every, warmup=warmup)


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    gamma: float

    def _text(self) -> str:
        return StepDecay(1, self.gamma, warmup=self.warmup)._text()


@dataclass(frozen=True)
class MultiStepDecay(Schedule):
    milestones: Sequence[int]
    gamma: float = 0.1

    def _text(self) -> str:
        at, warmup = [*map(operator.index, self.milestones)], operator.index(self.warmup)
        return message_text("milestones", gamma=float(self.gamma), at=str(at), warmup=warmup)


def checked_schedule(schedule: object) -> Schedule | None:
    if schedule is not None and (not isinstance(schedule, Schedule) or type(schedule) is Schedule):
        raise error(f"{schedule!r} is not one of meshwright.optim's schedules")
    return schedule
