"""First values. Nothing is computed until a rank needs its part."""

from __future__ import annotations

import math
from typing import TypeVar

from meshwright._errors import error
from meshwright._starts import draw
from meshwright._state import Variable

V = TypeVar("V", bound=Variable)


def constant_(tensor: V, val: float) -> V:
    tensor._start_as(val)
    return tensor


def zeros_(tensor: V) -> V:
    return constant_(tensor, 0)


def ones_(tensor: V) -> V:
    return constant_(tensor, 1)


def uniform_(tensor: V, a: float = 0.0, b: float = 1.0) -> V:
    if not -math.inf < a <= b < math.inf:
        raise error(f"cannot draw uniformly from {a} to {b}")
    tensor._start_as(draw("uniform", a, b))
    return tensor


def normal_(tensor: V, mean: float = 0.0, std: float = 1.0) -> V:
    if not (math.isfinite(mean) and 0 <= std < math.inf):
        raise error(f"cannot draw with the mean {mean} and the standard deviation {std}")
    tensor._start_as(draw("normal", mean, std))
    return tensor


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    gains |= {"selu": 0.75, "linear": 1, "sigmoid": 1, "conv1d": 1, "conv2d": 1, "conv3d": 1}
    if nonlinearity not in gains:
        raise error(f"there is no gain for {nonlinearity!r}; use one of {', '.join(gains)}")
    return gains[nonlinearity]


def _fans(tensor: Variable) -> dict[str, int]:
    if tensor.ndim < 2:
        raise error(f"a tensor of shape {list(tensor.shape)} has no fan; it needs two dimensions")
    outputs, inputs, *kernel = (max(size, 1) for size in tensor.shape)
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _uniform_with_deviation(tensor: V, std: float) -> V:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: V, gain: float = 1.0) -> V:
    return _uniform_with_deviation(tensor, gain * math.sqrt(2 / sum(_fans(tensor).values())))


def xavier_normal_(tensor: V, gain: float = 1.0) -> V:
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_fans(tensor).values())))


def _kaiming_deviation(tensor: Variable, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise error(f"the mode is 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform_(
    tensor: V, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> V:
    return _uniform_with_deviation(tensor, _kaiming_deviation(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: V, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> V:
    return normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity))
