"""Optimizers and schedules. They only describe: the compiler appends the update to the step."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from meshwright._arguments import either
from meshwright._errors import error
from meshwright._sharded_state import ShardedWeight, optimizer_state
from meshwright._state import Parameter, Variable
from meshwright.amp import GradScaler


def _message(name: str, **fields: object) -> str:
    return f"{name} {{ {' '.join(f'{key}: {value}' for key, value in fields.items())} }}"


@dataclass(frozen=True)
class Schedule:
    """Any schedule may start with a warm-up, in which step t has the rate lr * t / warmup."""

    warmup: int = dataclasses.field(default=0, kw_only=True)

    def _text(self) -> str:
        return _message("constant", warmup=operator.index(self.warmup))


@dataclass(frozen=True)
class LinearWarmup(Schedule):
    """The warm-up alone."""

    warmup: int = dataclasses.field(kw_only=False)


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
        return _message("cosine", **self._fields())


class LinearDecay(_Decay):
    """Falls along a line to `min_lr` by step `steps`, and stays there."""

    def _text(self) -> str:
        return _message("linear", **self._fields())


@dataclass(frozen=True)
class StepDecay(Schedule):
    """After the warm-up, multiplies the rate by `gamma` once in `step_size` steps."""

    step_size: int
    gamma: float = 0.1

    def _text(self) -> str:
        every, warmup = map(operator.index, (self.step_size, self.warmup))
        return _message("exponential", gamma=float(self.gamma), every=every, warmup=warmup)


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
        return _message("milestones", gamma=float(self.gamma), at=at, warmup=warmup)


class Optimizer:
    """Trains `params`, or else every parameter that the loss depends on and that is not frozen.

    `clip_norm` c scales all gradients by c / max(norm, c). Paddle calls `params` `parameters`.
    With `master_weights`, Paddle's `multi_precision`, it updates float32 copies of 16-bit weights.
    The settings are attributes. A change holds from the next step on, and keeps the state.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        params: Iterable[Parameter] | None,
        *,
        parameters: Iterable[Parameter] | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
    ) -> None:
        chosen = either(params, parameters)
        self._chosen = None
        if chosen is not None:
            listed = list(chosen) if isinstance(chosen, Iterable) else [chosen]
            if any(hasattr(item, "grad_fn") for item in listed):
                raise error(
                    "these are PyTorch's parameters; give those of the layer that "
                    "from_torch(module) returns, or none to train them all"
                )
            if not listed or not all(isinstance(item, Parameter) for item in listed):
                raise error(
                    "an optimizer's first argument is some parameters, such as "
                    "model.parameters(); give the rate as lr="
                )
            self._chosen = {id(parameter): parameter for parameter in listed}
        self._settings = {"master_weights": True, **settings, "clip_norm": clip_norm}
        self._scaler: GradScaler | None = None
        self._follow(schedule)
        self._text()

    def __getattr__(self, name: str) -> Any:
        if name == "schedule":
            return self._schedule
        if name in self.__dict__.get("_settings", ()):
            return self._settings[name]
        raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif name == "schedule":
            self._follow(value)
        elif name in self._settings:
            self._settings[name] = value
        else:
            raise error(
                f"there is no setting '{name}'; use {', '.join(self._settings)} or schedule"
            )

    def sharded_state_dict(self, model: Mapping[str, ShardedWeight]) -> dict[str, ShardedWeight]:
        """The pieces of its state on the rank for which the model's `sharded_state_dict` gave
        `model`. Their keys are those, with a suffix such as `.moment1_0`."""
        return optimizer_state(model, self._trains)

    def _follow(self, schedule: Schedule | None) -> None:
        if schedule is not None and not isinstance(schedule, Schedule):
            raise error(f"{schedule!r} is not one of meshwright.optim's schedules")
        self._schedule = schedule

    def _trains(self, variable: Variable) -> bool:
        return self._chosen is None or id(variable) in self._chosen

    def _text(self) -> str:
        """As a plan's `optimizer` has it."""
        clipping = "" if self.clip_norm is None else f" clip_norm: {float(self.clip_norm)}"
        schedule = self._schedule._text() if self._schedule else ""
        masters = "" if self.master_weights else " master_weights: false"
        scaling = f" {self._scaler._text()}" if self._scaler else ""
        return f"{self._update()}{clipping}{masters}{scaling} {schedule}".strip()

    def _update(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"optimizer {{ {self._text()} }}"


class SGD(Optimizer):
    def __init__(
        self,
        params: Iterable[Parameter] | None = None,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        learning_rate: float | None = None,
        parameters: Iterable[Parameter] | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
        master_weights: bool = True,
        multi_precision: bool | None = None,
    ) -> None:
        settings = {
            "lr": either(lr, learning_rate),
            "momentum": momentum,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "master_weights": either(master_weights, multi_precision),
        }
        super().__init__(
            settings, params, parameters=parameters, schedule=schedule, clip_norm=clip_norm
        )

    def _update(self) -> str:
        return _message(
            "sgd",
            lr=float(self.lr),
            momentum=float(self.momentum),
            weight_decay=float(self.weight_decay),
            nesterov=str(bool(self.nesterov)).lower(),
        )


class Adam(Optimizer):
    """Its weight decay is added to the gradient."""

    _method, _weight_decay = "adam", 0.0

    def __init__(
        self,
        params: Iterable[Parameter] | None = None,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
        *,
        learning_rate: float | None = None,
        parameters: Iterable[Parameter] | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
        master_weights: bool = True,
        multi_precision: bool | None = None,
    ) -> None:
        settings = {
            "lr": either(lr, learning_rate),
            "betas": betas,
            "eps": eps,
            "weight_decay": either(self._weight_decay, weight_decay),
            "master_weights": either(master_weights, multi_precision),
        }
        super().__init__(
            settings, params, parameters=parameters, schedule=schedule, clip_norm=clip_norm
        )

    def _update(self) -> str:
        return _message(
            self._method,
            lr=float(self.lr),
            beta1=float(self.betas[0]),
            beta2=float(self.betas[1]),
            eps=float(self.eps),
            weight_decay=float(self.weight_decay),
        )


class AdamW(Adam):
    """Its weight decay, 0.01 by default, shrinks the weights directly."""

    _method, _weight_decay = "adamw", 1e-2
