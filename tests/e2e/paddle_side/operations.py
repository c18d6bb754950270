"""Calls of Paddle's API, each a function of one tensor of [batch, 4, 6, 6]."""

import numpy as np
import paddle
from paddle.nn import functional as F  # noqa: N812

IS_PIR = int(paddle.__version__.split(".")[0]) >= 3


def _rows(x):
    return x.reshape([-1, 6])


def _labels(x, *shape):
    """From 0 to 5, and not alike."""
    return paddle.argmax(paddle.sin(x.detach() * 40).reshape([*shape, 6]), axis=-1)


def _chances(x):
    return F.sigmoid(x.detach() * 3 + 1)


def _kernel(x, *shape):
    return x.mean(axis=0).flatten()[: int(np.prod(shape))].reshape(shape)


def _without_gradient(x):
    with paddle.no_grad():
        factor = x * 2
    marked = x + 1
    marked.stop_gradient = True
    return x * factor * marked * x.detach()


def _lowest(x):
    return paddle.full_like(x, float("-inf"))


def _assigned(x):
    y = x * 1
    y[:, 1:3] = 0.5
    y[:, 0, ::2] = x[:, 3, 1::2]
    return y


def _ignoring(x):
    return F.cross_entropy(_rows(x), _labels(x, -1), ignore_index=2)


def _weighted(x):
    weight = paddle.arange(1, 7).astype(x.dtype)
    return F.cross_entropy(_rows(x), _labels(x, -1), weight=weight)


_OF_ANY = "abs asinh atan ceil cos cosh erf exp expm1 floor neg sign sin sinh square tanh trunc"
_OF_FRACTIONS = "acos asin atanh log log10 log1p log2 reciprocal rsqrt sqrt tan"
_ACTIVATIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid
    log_softmax mish relu relu6 selu sigmoid silu softmax softplus softshrink softsign swish
    tanhshrink thresholded_relu"""
_OF_PAIRS = "add divide maximum minimum multiply pow subtract"
_COMPARISONS = "equal greater_equal greater_than less_equal less_than not_equal"


def _of_pair(name):
    return lambda x: getattr(paddle, name)(x * x + 0.5, F.sigmoid(x[0, 0]) + 0.5)


def _compared(name):
    return lambda x: x * getattr(paddle, name)(x.floor(), x[0, 0].floor()).astype(x.dtype)


ELEMENTWISE = {
    **{name: lambda x, name=name: getattr(paddle, name)(x) + x for name in _OF_ANY.split()},
    **{n: lambda x, n=n: getattr(paddle, n)(F.sigmoid(x)) for n in _OF_FRACTIONS.split()},
    **{name: lambda x, name=name: getattr(F, name)(x * 3) for name in _ACTIVATIONS.split()},
    **{name: _of_pair(name) for name in _OF_PAIRS.split()},
    **{name: _compared(name) for name in _COMPARISONS.split()},
    "gelu_tanh": lambda x: F.gelu(x, approximate=True),
    "settings": lambda x: F.leaky_relu(x, 0.3) + F.elu(x, 0.5) + F.softplus(x, 2, 1),
    "bounds": lambda x: F.hardtanh(x, -0.3, 0.7) + F.hardsigmoid(x, 0.4, 0.2),
    "prelu": lambda x: F.prelu(x, _kernel(x, 4)) + F.prelu(x, _kernel(x, 1)),
    "numbers": lambda x: (2 - x) / 3 + x**2 - 1 / (x * x + 1),
    "scale": lambda x: paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
    "clip": lambda x: x.clip(-0.5, 0.25) + x.clip(min=0.1),
    "clip_on_bounds": lambda x: (x - x.detach()).clip(0, 1) + x,
    "ties": lambda x: paddle.maximum(x, x.detach()) + 3 * paddle.minimum(x, x.detach()) * x,
    "round": lambda x: x * paddle.round(x.detach().floor() + 0.5),
    "where": lambda x: paddle.where(x > 0, x, x * x),
    "logic": lambda x: x * paddle.logical_or(~(x > 0) & (x > -1), x > 1).astype(x.dtype),
    "integers": lambda x: (
        x[..., 0] * (_labels(x, 0, 4, 6) % 4 + _labels(x, 0, 4, 6) // 2).astype(x.dtype)
    ),
    "infinite": lambda x: F.softmax(paddle.where(x < x.max(-1, keepdim=True) - 1, _lowest(x), x)),
    "lerp": lambda x: paddle.lerp(x, x * x, 0.3) + paddle.acosh(x * x + 2).clone().cpu(),
    "finite": lambda x: x * paddle.logical_xor(paddle.isfinite(x), paddle.isnan(x)).astype(x.dtype),
    "add_n": lambda x: paddle.add_n([x, x * x, x]),
    "masked_fill": lambda x: paddle.masked_fill(x, x[0, 0] > 0, 0.25),
    "detach": lambda x: x * x.detach(),
}

SHAPES = {
    "reshape": lambda x: x.reshape([0, -1, 3]),
    "reshape_by_shape": lambda x: x.reshape([paddle.shape(x)[0], 8, -1]),
    "flatten": lambda x: x.flatten(1, 2),
    "squeeze": lambda x: x.unsqueeze([1, -1]).squeeze([1, 2]).unsqueeze(0).squeeze(),
    "transpose": lambda x: x.transpose([0, 3, 1, 2]),
    "index": lambda x: x[:, 1, -4:, ::2] * x[:, -1, 1:5, None, 0],
    "reversed": lambda x: x[:, ::-1, 4:0:-2] + paddle.flip(x, [1, 3])[:, :, :2],
    "assigned": _assigned,
    "concat": lambda x: paddle.concat([x, x[:, :1] * 2], axis=1),
    "stack": lambda x: paddle.stack([x, x * x], axis=-1),
    "split": lambda x: paddle.split(x, 3, axis=2)[1] * paddle.split(x, [1, -1, 3], axis=2)[1],
    "unbind": lambda x: paddle.unbind(x, 1)[2] * paddle.add_n(paddle.unstack(x, 1)),
    "tile": lambda x: paddle.tile(x, [2, 1]),
    "expand": lambda x: x[:, :1].expand([-1, 4, 6, 6]) * x[0, 0].expand_as(x),
    "broadcast": lambda x: paddle.broadcast_to(x[:, :1], paddle.shape(x)),
    "points": lambda x: x[paddle.to_tensor([1, 0]), paddle.to_tensor([2, 2])],
    "grid": lambda x: paddle.add_n(paddle.meshgrid(x[0, 0, 0], paddle.linspace(1, 2, 4, x.dtype))),
    "sort": lambda x: paddle.sort(x, descending=True) * paddle.argsort(x).astype(x.dtype),
    "roll": lambda x: paddle.roll(x, 2, axis=-1),
    "triangles": lambda x: paddle.triu(x, 1) + 2 * paddle.tril(x),
    "pad": lambda x: F.pad(x, [1, 0, 2, 1], value=0.5) + F.pad(x, [1, 0, 2, 1], mode="reflect"),
    "pad_all": lambda x: F.pad(x, [0, 0, 1, 0, 0, 2, 1, 1], value=2.0),
    "repeat": lambda x: paddle.repeat_interleave(x, 2, axis=1),
    "gather": lambda x: paddle.gather(x, paddle.to_tensor([3, 0, 3])),
    "index_select": lambda x: paddle.index_select(x, paddle.to_tensor([1, 1]), axis=1),
    "gather_nd": lambda x: paddle.gather_nd(x, paddle.to_tensor([[1, 2], [0, 3]])),
    "take_along": lambda x: paddle.take_along_axis(x, _labels(x, -1, 4, 6, 1), 3),
    "embedding": lambda x: F.embedding(_labels(x, -1, 24), _kernel(x, 6, 5), padding_idx=2),
    "one_hot": lambda x: x * F.one_hot(_labels(x, -1, 4, 6), 6).astype(x.dtype),
    "made": lambda x: (
        x * paddle.full([6], 2, x.dtype) + paddle.ones_like(x) + paddle.eye(6, dtype=x.dtype)
    ),
    "positions": lambda x: (
        x * paddle.arange(paddle.shape(x)[0]).astype(x.dtype).reshape([-1, 1, 1, 1])
    ),
    "sum": lambda x: x.sum(axis=[1, 3], keepdim=True) * x.mean() + x.sum() / 100,
    "extremes": lambda x: x.max(axis=1) * x.min(axis=1) + paddle.amax(x, axis=1),
    "tied_extremes": lambda x: (x - x.detach()).max(axis=1) + x[:, 0],
    "prod": lambda x: paddle.prod(x, axis=1) + paddle.logsumexp(x, axis=1),
    "any": lambda x: x[:, 0] * ((x > 1).any(axis=1) | (x < 1).all(axis=1)).astype(x.dtype),
    "moments": lambda x: x.var(axis=-1) + x.std(axis=-1),
    "norms": lambda x: paddle.linalg.norm(x, p=2, axis=-1) + paddle.linalg.norm(x, p=1, axis=-1),
    "whole_norm": lambda x: paddle.linalg.norm(x) + paddle.linalg.norm(x, "fro", axis=[2, 3]),
    "normalize": lambda x: F.normalize(x, axis=1),
    "cumsum": lambda x: paddle.cumsum(x, axis=2),
    "top": lambda x: paddle.topk(x, 2)[0] * paddle.argmin(x, -1, keepdim=True).astype(x.dtype),
}


def _last(function):
    return lambda x: function(x.transpose([0, 2, 3, 1]), x)


LAYERS = {
    "matmul": lambda x: paddle.matmul(x, x * x, True, True) + x @ x[0, 0],
    "bmm": lambda x: paddle.bmm(x[:, 0], x[:, 1]) + paddle.dot(x[0, 0, 0], x[0, 0, 1]),
    "addmm": lambda x: paddle.addmm(x[0, 0], x[0, 1], x[1, 2], 0.5, 2.0),
    "mv": lambda x: paddle.mv(x[0, 0], x[1, 1, 1]),
    "shuffled": lambda x: F.channel_shuffle(x, 2)[:, 1],
    "volumes": lambda x: F.avg_pool3d(F.conv3d_transpose(x[:, None], _kernel(x, 1, 2, 2, 2, 2)), 2),
    "linear": lambda x: F.linear(x, _kernel(x, 6, 3), _kernel(x, 3)),
    "einsum": lambda x: paddle.einsum("bhij,bhkj->bik", x, x * x),
    "conv": lambda x: F.conv2d(x, _kernel(x, 2, 2, 3, 2), _kernel(x, 2), 2, [1, 0, 2, 1], groups=2),
    "conv_same": lambda x: F.conv2d(x, _kernel(x, 2, 4, 2, 3), stride=2, padding="SAME"),
    "conv_dilated": lambda x: F.conv2d(x, _kernel(x, 2, 4, 2, 2), padding="VALID", dilation=2),
    "conv_last": _last(lambda y, x: F.conv2d(y, _kernel(x, 3, 4, 3, 3), data_format="NHWC")),
    "depthwise": lambda x: F.conv2d(x, _kernel(x, 4, 1, 3, 3), padding=1, groups=4),
    "conv1d": lambda x: F.conv1d(x[:, :, 0], _kernel(x, 3, 4, 2), padding=1),
    "conv3d": lambda x: F.conv3d(x.unsqueeze(1), _kernel(x, 2, 1, 2, 3, 3), padding=1),
    "transposed": lambda x: F.conv2d_transpose(x, _kernel(x, 4, 2, 3, 3), None, 2, 1, 1),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1) + F.max_pool2d(x, 3, 2, ceil_mode=True),
    "max_pool1d": lambda x: F.max_pool1d(x[:, :, 0], 2),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 2, 1) + 2 * F.avg_pool2d(x, 3, 2, 1, exclusive=False),
    "avg_ceil": lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True),
    "pool_last": _last(lambda y, _: F.avg_pool2d(y, 2, data_format="NHWC")),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, [4, 1]) + F.adaptive_max_pool2d(x, [4, 1]),
    "nearest": lambda x: F.interpolate(x, scale_factor=2) + F.interpolate(x, [12, 9])[..., :1],
    "bilinear": lambda x: F.interpolate(x, [9, 4], mode="bilinear"),
    "corners": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "layer_norm": lambda x: F.layer_norm(x, [6, 6], _kernel(x, 36), _kernel(x, 36)),
    "instance_norm": lambda x: F.instance_norm(x, weight=_kernel(x, 4), bias=_kernel(x, 4)),
    "cross_entropy": lambda x: F.cross_entropy(x, _labels(x, -1, 4, 6), axis=2),
    "ignoring": _ignoring,
    "weighted": _weighted,
    "soft_labels": lambda x: F.cross_entropy(
        x, _chances(x) / _chances(x).sum(-1, keepdim=True), soft_label=True
    ),
    "smoothed": lambda x: F.cross_entropy(
        x, F.label_smooth(F.softmax(x.detach())), soft_label=True
    ),
    "nll": lambda x: F.nll_loss(_rows(x), _labels(x, -1)),
    "distances": lambda x: F.mse_loss(x, _chances(x)) + F.l1_loss(x, _chances(x)),
    "smooth_l1": lambda x: F.smooth_l1_loss(x, _chances(x), delta=0.5),
    "bce": lambda x: F.binary_cross_entropy(F.sigmoid(x), _chances(x)),
    "bce_logits": lambda x: F.binary_cross_entropy_with_logits(x, _chances(x)),
    "kl": lambda x: F.kl_div(x, _chances(x), reduction="mean"),
}
if IS_PIR:
    LAYERS["swiglu"] = paddle.incubate.nn.functional.swiglu
    ELEMENTWISE["without_gradient"] = _without_gradient
    LAYERS["attention"] = lambda x: F.scaled_dot_product_attention(x, x * x, x, is_causal=True)
