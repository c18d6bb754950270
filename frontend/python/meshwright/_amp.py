"""The precision of a model's steps, and the loss scale."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from meshwright import _clock
from meshwright._arguments import either
from meshwright._arrays import as_dtype, precision_name
from meshwright._errors import error
from meshwright.nn._module import Layer


def decorate(
    models: Layer | Sequence[Layer],
    optimizers: Any = None,
    level: str = "O2",
    dtype: Any = "float16",
    master_weight: bool | None = None,
) -> Any:
    """Has every step that calls one of `models` run in `dtype`, as its option `precision` would.

    At the level "O2" their parameters get that type too. Returns `models`, and with `optimizers`
    the two.
    """
    precision = precision_name(dtype)
    if level not in ("O1", "O2") or precision == "f32":
        raise error(
            f"cannot decorate at the level {level!r} for {dtype}; give 'O1' or 'O2', and float16 "
            "or bfloat16"
        )
    listed: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    if not all(isinstance(model, Layer) for model in listed):
        raise error("decorate takes layers; wrap a PyTorch module in from_torch()")
    for model in listed:
        for layer in model.modules():
            layer._precision = precision
        for parameter in model.parameters() if level == "O2" else ():
            parameter._convert(as_dtype(dtype))
    _clock.tick()
    if optimizers is None:
        return models
    for optimizer in optimizers if isinstance(optimizers, list | tuple) else [optimizers]:
        optimizer.master_weights = either(optimizer.master_weights, master_weight)
    return models, optimizers


class GradScaler:
    """Multiplies the loss by a scale, so that float16 gradients do not underflow.

    A step whose gradients are not finite is skipped, and multiplies the scale by `backoff_factor`.
    `growth_interval` other steps in a row multiply it by `growth_factor`. All of that is in the
    compiled step: give the scaler to a trainer. Paddle's names for the arguments work too.
    """

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        enable: bool | None = None,
        init_loss_scaling: float | None = None,
        incr_ratio: float | None = None,
        decr_ratio: float | None = None,
        incr_every_n_steps: int | None = None,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if not isinstance(device, str | None):
            raise error("a scaler's first argument is a device's name; give the others by keyword")
        if decr_every_n_nan_or_inf != 1:
            raise error("the scale falls at every overflow; leave decr_every_n_nan_or_inf at 1")
        self.init_scale = float(either(init_scale, init_loss_scaling))
        self.growth_factor = float(either(growth_factor, incr_ratio))
        self.backoff_factor = float(either(backoff_factor, decr_ratio))
        self.growth_interval = operator.index(either(growth_interval, incr_every_n_steps))
        self.enabled = bool(either(enabled, enable))
        self._dynamic = bool(use_dynamic_loss_scaling)
        # The scale that the trainer holds, if it holds one.
        self._read: Callable[[], float | None] = lambda: None

    def is_enabled(self) -> bool:
        return self.enabled

    def get_scale(self) -> float:
        """What the next step will use. Under a launcher, every process must ask."""
        if not self.enabled:
            return 1.0
        return either(self.init_scale, self._read() if self._dynamic else None)

    def _text(self) -> str:
        if not self.enabled:
            return "loss_scale { initial: 1 dynamic: false }"
        return (
            f"loss_scale {{ initial: {self.init_scale} growth: {self.growth_factor} "
            f"backoff: {self.backoff_factor} interval: {self.growth_interval} "
            f"dynamic: {str(self._dynamic).lower()} }}"
        )
