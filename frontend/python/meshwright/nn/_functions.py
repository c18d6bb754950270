"""Activations, normalizations and attention, with PyTorch's arguments. `nn.functional` has them."""

from __future__ import annotations

import numpy as np

from meshwright._arguments import Dims, either, integers
from meshwright._elementwise import apply, unary, where
from meshwright._errors import error
from meshwright._shapes import broadcast_tensors
from meshwright._state import Buffer
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, as_tensor, call, cursor, optional

hardsigmoid = unary("hardsigmoid")
hardswish = unary("hardswish")
logsigmoid = log_sigmoid = unary("logsigmoid")
mish = unary("mish")
relu6 = unary("relu6")
selu = unary("selu")
silu = swish = unary("silu")
softsign = unary("softsign")
tanhshrink = unary("tanhshrink")


def celu(input: TensorLike, alpha: float = 1.0) -> Tensor:
    return apply("celu", input, settings=(alpha,))


def elu(input: TensorLike, alpha: float = 1.0) -> Tensor:
    return apply("elu", input, settings=(alpha,))


def gelu(input: TensorLike, approximate: str | bool = "none") -> Tensor:
    if approximate not in ("none", "tanh", False, True):
        raise error(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return apply("gelu" if approximate in ("none", False) else "gelu_tanh", input)


def hardshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    return apply("hardshrink", input, settings=(lambd,))


def hardtanh(input: TensorLike, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return apply("hardtanh", input, settings=(min_val, max_val))


def leaky_relu(input: TensorLike, negative_slope: float = 0.01) -> Tensor:
    return apply("leaky_relu", input, settings=(negative_slope,))


def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return apply("softplus", input, settings=(beta, threshold))


def softshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    return apply("softshrink", input, settings=(lambd,))


def threshold(input: TensorLike, threshold: float, value: float) -> Tensor:
    return apply("threshold", input, settings=(threshold, value))


def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    return call("prelu", as_tensor(input), as_tensor(weight))


def glu(input: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    return call("glu", as_tensor(input), either(dim, axis))


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """`weight` is [out, in]."""
    return call("linear", as_tensor(input), as_tensor(weight), optional(bias))


def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    *,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    options = padding_idx, bool(scale_grad_by_freq)
    return call("embedding", as_tensor(weight), as_tensor(input), options)


def one_hot(input: TensorLike, num_classes: int) -> Tensor:
    return call("one_hot", as_tensor(input), num_classes)


def dropout(input: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """The mask follows from the seed, the step and the position, and never from the layout."""
    if not 0 <= p <= 1:
        raise error(f"the rate of dropout is from 0 to 1, not {p}")
    return call("dropout", as_tensor(input), p) if training and p else as_tensor(input)


def _first_normalized(x: Tensor, normalized_shape: Dims) -> int:
    shape = integers(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise error(f"the input's shape, {list(x.shape)}, does not end in {list(shape)}")
    return x.ndim - len(shape)


def layer_norm(
    input: TensorLike,
    normalized_shape: Dims,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    x = as_tensor(input)
    first = _first_normalized(x, normalized_shape)
    return call("layer_norm", x, first, optional(weight), optional(bias), eps)


def rms_norm(
    input: TensorLike,
    normalized_shape: Dims,
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    x = as_tensor(input)
    eps = either(float(np.finfo(np.float64 if x.dtype.itemsize == 8 else np.float32).eps), eps)
    return call("rms_norm", x, _first_normalized(x, normalized_shape), optional(weight), eps)


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return call("group_norm", as_tensor(input), num_groups, optional(weight), optional(bias), eps)


def _in_training(trained: Tensor, evaluated: Tensor) -> Tensor:
    """For `dist-run --eval` of a saved model. A constant `training=True` holds there too."""
    if not cursor().trace.depends_on_mode:
        return trained
    return where(call("is_training"), trained, evaluated.to(trained.dtype))


def batch_norm(
    input: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training it takes the batch's statistics, and updates the running ones, if given."""
    x, mean, variance = as_tensor(input), optional(running_mean), optional(running_var)
    if training:
        dims = [0, *range(2, x.ndim)]
        mean, variance = x.mean(dims), x.var(dims, unbiased=False)
        if isinstance(running_mean, Buffer) and isinstance(running_var, Buffer):
            running_mean.assign(_in_training(running_mean.lerp(mean, momentum), running_mean))
            running_var.assign(_in_training(running_var.lerp(x.var(dims), momentum), running_var))
            mean, variance = _in_training(mean, running_mean), _in_training(variance, running_var)
        elif running_mean is not None or running_var is not None:
            raise error("training updates the running statistics; give two buffers, or None twice")
    elif mean is None or variance is None:
        raise error("batch_norm needs running statistics, unless training is true")
    return call("batch_norm", x, mean, variance, optional(weight), optional(bias), eps)


def instance_norm(
    input: TensorLike,
    *,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """It keeps no running statistics."""
    x = as_tensor(input)
    return group_norm(x, x.size(1), weight, bias, eps)


def cosine_similarity(
    x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8, *, axis: int | None = None
) -> Tensor:
    dim = either(dim, axis)
    left, right = (normalize(x, 2.0, dim, eps) for x in broadcast_tensors(x1, x2))
    return (left * right).sum(dim)


def normalize(
    input: TensorLike, p: float = 2.0, dim: int = 1, eps: float = 1e-12, *, axis: int | None = None
) -> Tensor:
    return call("normalize", as_tensor(input), p, either(dim, axis), eps)


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """On [..., heads, positions, features]. Keys and values may always have fewer heads."""
    tensors = as_tensor(query), as_tensor(key), as_tensor(value), optional(attn_mask)
    return call("attention", *tensors, bool(is_causal), scale, dropout_p)
