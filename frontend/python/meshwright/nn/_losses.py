"""Losses, with PyTorch's arguments. `nn.functional` has them."""

from __future__ import annotations

from meshwright._errors import error, warn
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, as_tensor, call, operands, optional

# In the order of the C++ enumeration.
_REDUCTIONS = ("none", "sum", "mean", "batchmean")


def _reduction(name: str) -> int:
    if name not in _REDUCTIONS:
        raise error(f"{name!r} is no reduction; use 'mean', 'sum' or 'none'")
    return _REDUCTIONS.index(name)


def _compared(input: TensorLike, target: TensorLike) -> list[Tensor]:
    pair = operands(input, target)
    if pair[0].shape != pair[1].shape and pair[1].ndim > 0:
        message = (
            f"the input's shape is {list(pair[0].shape)} and the target's {list(pair[1].shape)}, "
            "so they are broadcast, which is seldom meant; give them the same shape"
        )
        warn([message], UserWarning)
    return pair


def mse_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    return call("mse_loss", *_compared(input, target), _reduction(reduction))


def l1_loss(input: TensorLike, target: TensorLike, reduction: str = "mean") -> Tensor:
    return call("l1_loss", *_compared(input, target), _reduction(reduction))


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", *, beta: float = 1.0
) -> Tensor:
    return call("smooth_l1_loss", *_compared(input, target), beta, _reduction(reduction))


def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    return call("huber_loss", *_compared(input, target), delta, _reduction(reduction))


def kl_div(
    input: TensorLike, target: TensorLike, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    return call("kl_div", *operands(input, target), bool(log_target), _reduction(reduction))


def binary_cross_entropy(
    input: TensorLike, target: TensorLike, weight: TensorLike | None = None, reduction: str = "mean"
) -> Tensor:
    tensors = *operands(input, target), optional(weight)
    return call("binary_cross_entropy", *tensors, _reduction(reduction))


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    reduction: str = "mean",
    *,
    pos_weight: TensorLike | None = None,
) -> Tensor:
    tensors = *operands(input, target), optional(weight), optional(pos_weight)
    return call("binary_cross_entropy_with_logits", *tensors, _reduction(reduction))


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> Tensor:
    """The classes lie along dimension 1, unless `axis` says otherwise, as -1 does for tokens."""
    options = optional(weight), ignore_index, label_smoothing, _reduction(reduction), axis
    return call("cross_entropy", as_tensor(input), as_tensor(target), options)


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    axis: int | None = None,
) -> Tensor:
    options = optional(weight), ignore_index, 0.0, _reduction(reduction), axis
    return call("nll_loss", as_tensor(input), as_tensor(target), options)
