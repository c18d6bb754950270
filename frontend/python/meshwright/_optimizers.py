"""Optimizers. They only describe: the compiler appends the update to the step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from meshwright._amp import GradScaler
from meshwright._arguments import either
from meshwright._errors import error
from meshwright._schedules import Schedule, checked_schedule, message_text
from meshwright._sharded_state import ShardedWeight, optimizer_state
from meshwright._state import Parameter, Variable


class Optimizer:
    """Trains `params`, or else every parameter that the loss depends on and that is not frozen.

    `clip_norm` c scales all gradients by c / max(norm, c). Paddle calls `params` `parameters`.
    With `master_weights`, Paddle's `multi_precision`, it updates float32 copies of 16-bit weights.
    The settings are attributes. A change holds from the next step on, and keeps the state.
    """

    def _configure(
        self, chosen: Iterable[Parameter] | None, schedule: Schedule | None, **settings: Any
    ) -> None:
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
        self._settings, self._schedule = settings, checked_schedule(schedule)
        self._text(schedule)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._settings, "schedule"]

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
            self._schedule = checked_schedule(value)
        elif name in self._settings:
            self._settings[name] = value
        else:
            raise error(
                f"there is no setting '{name}'; use {', '.join(self._settings)} or schedule"
            )

    def sharded_state_dict(
        self, model_sharded_state_dict: Mapping[str, ShardedWeight]
    ) -> dict[str, ShardedWeight]:
        """The pieces of its state on the rank for which the model's `sharded_state_dict` gave the
        argument. Their keys are those, with a suffix such as `.moment1_0`."""
        return optimizer_state(model_sharded_state_dict, self._trains)

    def _trains(self, variable: Variable) -> bool:
        return self._chosen is None or id(variable) in self._chosen

    def _text(self, schedule: Schedule | None, scaler: GradScaler | None = None) -> str:
        """As a plan's `optimizer` has it."""
        clipping = "" if self.clip_norm is None else f" clip_norm: {float(self.clip_norm)}"
        rates = schedule._text() if schedule else ""
        masters = "" if self.master_weights else " master_weights: false"
        scaling = f" {scaler._text()}" if scaler else ""
        return f"{self._update()}{clipping}{masters}{scaling} {rates}".strip()

    def _update(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"optimizer {{ {self._text(self._schedule)} }}"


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
        self._configure(
            either(params, parameters),
            schedule,
            lr=either(lr, learning_rate),
            momentum=momentum,
            weight_decay=weight_decay,
            nesterov=nesterov,
            master_weights=either(master_weights, multi_precision),
            clip_norm=clip_norm,
        )

    def _update(self) -> str:
        return message_text(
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
        self._configure(
            either(params, parameters),
            schedule,
            lr=either(lr, learning_rate),
            betas=betas,
            eps=eps,
            weight_decay=either(self._weight_decay, weight_decay),
            master_weights=either(master_weights, multi_precision),
            clip_norm=clip_norm,
        )

    def _update(self) -> str:
        return message_text(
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
