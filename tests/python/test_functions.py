"""The formulas of frontend/functions against PyTorch's, with their first three derivatives.

Many of the points are awkward ones: kinks, ties, zeros, infinities and extremes. Derivatives are
compared wherever PyTorch's are finite.
"""

import math
import re
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import meshwright as mw
from support import full

INF = math.inf
ORDERS = 3
KINKS = [-7, -3, -1, -0.5, 0, 0.3, 0.5, 1, 3, 6, 7]
EXTREMES = [-800, -40, -1e-9, 0, 1e-9, 2, 25, 800]
UNIT = [-0.999, -0.5, -1e-9, 0, 0.3, 0.999]
HALVES = [-2.5, -1.5, -0.2, 0, 0.5, 1.5, 2.7]
TIES = [[1, 1, 0, -1], [-2, 3, -2, 3], [4, 4, 4, 4], [0, 0, 0, 0], [0.5, -1.5, 2, 0.25]]
ZEROS = [[1, 2, 3, 4], [0, 2, 3, 4], [0, 2, 0, 4], [0, 0, 3, 0], [0, 0, 0, 0]]
MASKED = [[0.5, -INF, 1, 2], [-INF, -INF, 3, -INF], [900, -900, 0, 899], [-INF] * 4]
PAIRS = [[0, 0, 1, -1, -2, 3, -3, 0.5, -5.5], [2, -2, 0, 0, -2, 3, 2, -4, -2]]
ROWS = np.random.default_rng(0).standard_normal((3, 4))
CUBE = np.random.default_rng(1).standard_normal((2, 4, 3, 2))
LABELS = [2, 0, 2]
INDICES = [[3, 0, 1], [1, 2, 0]]
CLASS_WEIGHTS = [0.5, 1, 2, 3]
SEES = [[True, False, True], [False, False, False], [True, True, True]]


class Library:
    """`lib.name` is a function of torch or of meshwright, and `lib.f.name` one of nn.functional."""

    def __init__(self, module):
        self.module, self.f = module, module.nn.functional

    def __getattr__(self, name):
        return getattr(self.module, name)

    def function(self, name):
        return getattr(self.f if hasattr(torch.nn.functional, name) else self.module, name)

    def array(self, values):
        return self.module.as_tensor(np.array(values))


def named(names, point, *arguments, operands=lambda x: [x], **options):
    def call(name, lib, x):
        return lib.function(name)(*operands(x), *arguments, **options)

    label = f"{arguments or ''}{options or ''}"
    return {f"{name}{label}": (point, partial(call, name)) for name in names.split()}


of_two = partial(named, operands=lambda x: [x[0], x[1]])


def attention(lib, x, mask=None, **options):
    mask = None if mask is None else lib.array(mask)
    key, value = (x[:, :2], x[:, 2:]) if options.get("enable_gqa") else (x.sin(), x.cos())
    return lib.f.scaled_dot_product_attention(x, key, value, mask, **options)


def layer_norm(lib, x):
    if lib.module is mw:
        return lib.f.layer_norm(x, (4,), eps=1e-5)
    # PyTorch's own has a third derivative that disagrees with finite differences.
    return (x - x.mean(1, keepdim=True)) * (x.var(1, correction=0, keepdim=True) + 1e-5).rsqrt()


def weighted(loss, **options):
    return lambda lib, x: getattr(lib.f, loss)(
        x, lib.array([2, 0, 1]), weight=lib.array(CLASS_WEIGHTS), ignore_index=1, **options
    )


ELEMENTWISE = {
    **named("relu relu6 leaky_relu hardtanh hardsigmoid hardswish elu selu softsign abs", KINKS),
    **named("hardshrink softshrink sign", KINKS),
    **named("celu", KINKS, 0.5),
    **named("clamp", KINKS, -1, 3),
    **named("sigmoid logsigmoid softplus silu mish tanh gelu tanhshrink asinh", EXTREMES),
    **named("softplus", EXTREMES, 2, 3),
    **named("elu", EXTREMES, 2.0),
    **named("asin acos atanh tan sinh cosh expm1 log1p", UNIT),
    **named("acosh log2 log10", [1.001, 2, 1e10]),
    **named("erfc", [-2, 0, 1, 5]),
    **named("round ceil trunc frac", HALVES),
    **{f"pow({p})": ([0, 0.5, 2], lambda lib, x, p=p: x**p) for p in (0, 1, 2, 3, 4, 2.5, 0.5, -1)},
    **of_two("pow", [[0, 0, 0, 2, 2, -2], [0, 1, 3.5, 0, 1.5, 3]]),
    **of_two("maximum minimum atan2 hypot remainder fmod", PAIRS),
    **of_two("logaddexp", [[0, 1, -INF, 900, -3], [0, -INF, -INF, 899, 40]]),
    **of_two("xlogy", [[0, 0, 2, -1], [0, 3, 0.5, 2]]),
    "floor_divide": (PAIRS, lambda lib, x: lib.floor_divide(x[0].detach(), x[1].detach()) + x[0]),
    "clamp_between": (TIES, lambda lib, x: lib.clamp(x[1], x[0], x[2])),
    "prelu": (TIES, lambda lib, x: lib.f.prelu(x, x[4])),
    **named("glu", ROWS),
}

REDUCTIONS = {
    **named("amax amin var std mean cumsum", TIES, 1),
    **named("max min", TIES),
    **named("prod", ZEROS, 1),
    **named("softmax log_softmax logsumexp", MASKED, 1),
    **{
        f"norm({p})": (TIES, lambda lib, x, p=p: lib.norm(x, p, 1))
        for p in (0, 0.5, 1, 1.5, 2, 3, 4, -1, INF, -INF)
    },
    **named("normalize", TIES),
    **named("normalize", TIES, p=1.0, dim=0),
    **named("rms_norm", TIES, (4,), eps=1e-5),
    "layer_norm": (TIES, layer_norm),
    "group_norm": (CUBE, lambda lib, x: lib.f.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 1, 1])),
    "max_along": (
        TIES,
        lambda lib, x: x.max(1).values * x.argmax(1) + x.min(1).values * x.argmin(1),
    ),
    "any_all": (TIES, lambda lib, x: x[:, 0] * (x > 0).any(1) + x[:, 1] * (x > 0).all(1)),
    "topk": (ROWS, lambda lib, x: x.topk(2).values * x.topk(2, largest=False).indices),
    "sort": (
        CUBE,
        lambda lib, x: x.reshape(4, 12).sort().values * x.reshape(4, 12).argsort(1, True),
    ),
}

REARRANGEMENTS = {
    "gather": (ROWS, lambda lib, x: lib.gather(x, 1, lib.array(INDICES))),
    "take_along_dim": (ROWS, lambda lib, x: lib.take_along_dim(x, lib.array([[3, 3, 0]]), 1)),
    "index_select": (ROWS, lambda lib, x: lib.index_select(x, 1, lib.array(LABELS))),
    "scatter": (ROWS, lambda lib, x: lib.scatter(x, 1, lib.array(INDICES), x[:2, :3] ** 3)),
    "scatter_add": (
        ROWS,
        lambda lib, x: lib.scatter_add(x, 0, lib.array([LABELS] * 2), x[:2, :3] ** 3),
    ),
    "index_add": (ROWS, lambda lib, x: lib.index_add(x, 0, lib.array(LABELS), x**3)),
    "embedding": (ROWS, lambda lib, x: lib.f.embedding(lib.array(LABELS), x, padding_idx=0)),
    "one_hot": (ROWS, lambda lib, x: x * lib.f.one_hot(lib.array(LABELS), 4)),
    "masked_fill": (ROWS, lambda lib, x: x.masked_fill(x[0] > 0, -INF).softmax(1)),
    "triangles": (ROWS, lambda lib, x: x.tril(-1) * x.flip((0, 1)) + x.triu(2).roll(-5, 1)),
    "repeats": (ROWS, lambda lib, x: x.tile((2, 1)) * x.repeat_interleave(2, 0)),
    "stack": (ROWS, lambda lib, x: lib.stack(x.split(2, 1)[::-1], -1)),
    "einsum": (CUBE, lambda lib, x: lib.einsum("a...a,bk->k...", x, x[0, 0]) @ x[0, 0]),
    **{
        f"pad({mode})": (CUBE, lambda lib, x, mode=mode: lib.f.pad(x, (1, 0, 2, 1), mode))
        for mode in ("constant", "reflect", "replicate", "circular")
    },
}

LOSSES = {
    **of_two("mse_loss l1_loss smooth_l1_loss", [[0, 1, 2, -3, 0.5], [0, 0, -1, -2, 0.25]]),
    **of_two("huber_loss", PAIRS, reduction="none", delta=2.0),
    **of_two("binary_cross_entropy", [[0.2, 0.5, 0.9], [0, 0.3, 1]], reduction="sum"),
    **of_two("kl_div", [[-1, -2, -0.5], [0, 0.3, 0.7]], reduction="batchmean"),
    **of_two("kl_div", PAIRS, reduction="sum", log_target=True),
    "bce_with_logits": (
        EXTREMES,
        lambda lib, x: lib.f.binary_cross_entropy_with_logits(
            x, lib.array([0, 1, 0.25, 0.5] * 2), reduction="none", pos_weight=lib.array([3.0])
        ),
    ),
    "masked_cross_entropy": (
        MASKED,
        lambda lib, x: lib.f.cross_entropy(x[:3], lib.array([3, 2, 1])),
    ),
    "smoothed_cross_entropy": (ROWS, weighted("cross_entropy", label_smoothing=0.2)),
    "nll_loss": (ROWS, weighted("nll_loss")),
    "soft_cross_entropy": (
        CUBE,
        lambda lib, x: lib.f.cross_entropy(x, x.cos().softmax(1), label_smoothing=0.1),
    ),
    "blind_attention": (CUBE, partial(attention, mask=SEES)),
    "added_mask": (CUBE, partial(attention, mask=np.where(SEES, 0.5, -INF))),
    "grouped_attention": (CUBE, partial(attention, is_causal=True, enable_gqa=True, scale=0.3)),
}

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "rearrangements": REARRANGEMENTS,
    "losses": LOSSES,
}


def derivatives(lib, function, x, gradient_of):
    """The value, and each order's derivative of a weighted sum of the order below."""
    results = [function(lib, x)]
    for order in range(ORDERS):
        weights = np.random.default_rng(order).uniform(0.5, 1.5, tuple(results[-1].shape))
        results.append(gradient_of((results[-1] * lib.array(weights)).sum(), x))
    return results


def torch_gradient(total, x):
    if not total.requires_grad:
        return torch.zeros_like(x)
    try:
        return torch.autograd.grad(total, x, create_graph=True, materialize_grads=True)[0]
    except RuntimeError as error:
        if "hardsigmoid_backward is not implemented" not in str(error):
            raise
        return torch.zeros_like(x)  # It is piecewise linear.


def our_gradient(total, x):
    return mw.grad(total, [x], create_graph=True, allow_unused=True)[0]


def differences_from_pytorch(cases, target):
    points = [np.array(point, np.float64) for point, _ in cases.values()]

    def traced(*xs):
        pairs = zip(cases.values(), xs, strict=True)
        return [derivatives(Library(mw), function, x, our_gradient) for (_, function), x in pairs]

    faults = []
    for name, point, ours in zip(
        cases, points, mw.run(traced, *points, target=target), strict=True
    ):
        x = torch.tensor(point, requires_grad=True)
        with sdpa_kernel(SDPBackend.MATH):
            theirs = derivatives(Library(torch), cases[name][1], x, torch_gradient)
        for order, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
            a, b = np.asarray(found), expected.numpy(force=True)
            assert a.shape == b.shape, name
            differs = ~np.isclose(a, b, rtol=1e-7, atol=1e-11, equal_nan=True)
            differs &= np.isfinite(b) | (order == 0)
            if differs.any():
                where = np.flatnonzero(differs)[:6]
                faults.append(
                    f"{name}, order {order}, at {where}: {a.flat[where]} is not {b.flat[where]}"
                )
    return faults


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ["cpu", full("cuda")], indirect=True)
def test_values_and_derivatives_are_pytorchs(family, target):
    faults = differences_from_pytorch(FAMILIES[family], target)
    assert not faults, "\n".join(faults)


def test_binary_cross_entropy_of_certainties():
    p, target = np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1])

    def function(lib, x):
        return lib.f.binary_cross_entropy(x, lib.array(target), reduction="none")

    ours = mw.run(lambda x: derivatives(Library(mw), function, x, our_gradient)[:2], p)
    theirs = derivatives(
        Library(torch), function, torch.tensor(p, requires_grad=True), torch_gradient
    )
    for found, expected in zip(ours, theirs, strict=False):
        np.testing.assert_allclose(np.asarray(found), expected.detach().numpy(), rtol=1e-12)


@pytest.mark.parametrize("target", ["cpu", "cuda"], indirect=True)
def test_float32_and_integer_values(target):
    wide = np.array(
        [-INF, -80, -9, -1, -1e-3, -1e-20, -0.0, 1e-6, 0.4, 3, 9, 80, 1e30, INF, math.nan]
    )
    floats = wide.astype(np.float32)
    integers = np.array([-7, -3, -1, 2, 3, 5])
    ranked = np.array([[1, math.nan, -INF, 3, 2, INF, 0, 7, -1, 5, 4]], np.float32)
    unary = "expm1 erfc sinh cosh asinh acosh asin acos softplus logsigmoid elu round"

    def values(lib, x, n, row):
        return {
            **{name: lib.function(name)(x) for name in unary.split()},
            **{name: getattr(lib, name)(x[:, None], x) for name in ("atan2", "logaddexp")},
            **{
                name: getattr(lib, name)(n[:, None], n)
                for name in ("floor_divide", "remainder", "fmod", "div")
            },
            "pow": lib.pow(n[:, None], n[3:]),
            "promoted": n * x[:6],
            **{
                f"top {k}, {largest}": row.topk(k, largest=largest).indices
                for k in (3, 10)
                for largest in (True, False)
            },
        }

    ours = mw.run(
        lambda x, n, row: values(Library(mw), x, n, row), floats, integers, ranked, target=target
    )
    theirs = values(Library(torch), *map(torch.tensor, (floats, integers, ranked)))
    for name, expected in theirs.items():
        np.testing.assert_allclose(
            ours[name], expected.numpy(), rtol=3e-6, atol=1e-37, err_msg=name, strict=True
        )


MISUSES = {
    "the shapes [3, 4] and [3] do not broadcast": lambda x: x + x[:, 0],
    "cannot multiply [3, 4] by [3, 4]": lambda x: x @ x,
    "axis 2 is not among 2 dimensions": lambda x: x.var(2),
    "cannot pick 5 of 4 elements": lambda x: x.topk(5),
    "has no element to pick": lambda x: x[:, :0].argmax(1),
    "must be integers, not float64": lambda x: mw.gather(x, 0, x),
    "size 0": lambda x: mw.index_select(x[:0], 0, x[0].astype("int64")),
    "labels of shape [4] do not fit": lambda x: mw.nn.functional.cross_entropy(
        x, x[0].astype("int64")
    ),
    "4 channels do not make 3 groups": lambda x: mw.nn.functional.group_norm(x, 3),
    "too short to fill a margin of 4": lambda x: mw.nn.functional.pad(x, (4, 0), "reflect"),
    "is too large": lambda x: x.tile((1 << 40, 1 << 40)),
    "attention needs": lambda x: mw.nn.functional.scaled_dot_product_attention(x, x.T, x),
}


@pytest.mark.parametrize("cause", MISUSES)
def test_arguments_that_do_not_fit_are_refused(cause):
    with pytest.raises(mw.Error, match=re.escape(cause)):
        mw.run(MISUSES[cause], ROWS)
