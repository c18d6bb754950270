"""Convolutions and pools take PyTorch's arguments, and give its values and derivatives."""

from functools import partial

import numpy as np
import pytest
import torch

import meshwright as mw
from support import assert_all_close, full, normal
from test_functions import Library, differences_from_pytorch, named

LINE = normal(2, 4, 11)
IMAGE = normal(2, 4, 7, 6)
VOLUME = normal(1, 2, 5, 4, 6)
# Many windows hold their maximum twice.
TIES = IMAGE.round()


def convolution(name, point, weight_shape, bias, **options):
    def call(lib, x):
        weight, shift = lib.array(normal(*weight_shape)), lib.array(normal(bias)) if bias else None
        return getattr(lib.f, name)(x, weight, shift, **options)

    return {f"{name}{weight_shape}{options}": (point, call)}


def at_maxima(lib, x):
    maxima, indices = lib.f.max_pool2d(x, 3, 2, 1, return_indices=True)
    return maxima * indices


FAMILIES = {
    "convolutions": {
        **convolution("conv1d", LINE, (6, 2, 4), 6, padding="same", dilation=3, groups=2),
        **convolution("conv2d", IMAGE[0], (3, 4, 2, 3), 3, stride=(2, 1), padding=(0, 3)),
        **convolution("conv3d", VOLUME, (4, 1, 2, 3, 1), 0, padding="valid", groups=2),
        **convolution("conv_transpose1d", LINE[0], (4, 3, 2), 3, stride=3, output_padding=2),
        **convolution(
            "conv_transpose2d",
            IMAGE,
            (4, 1, 3, 2),
            2,
            stride=2,
            padding=(2, 1),
            dilation=2,
            groups=2,
        ),
        **convolution("conv_transpose3d", VOLUME, (2, 1, 1, 2, 2), 0, stride=(2, 1, 1)),
    },
    "pools": {
        **named("max_pool1d avg_pool1d", LINE, 4, 3, 2, ceil_mode=True),
        **named("max_pool2d", TIES, (3, 2), 1, 1, (1, 2)),
        **named("max_pool3d avg_pool3d", VOLUME, 2),
        **named("avg_pool2d", IMAGE, 4, 2, 1, ceil_mode=True, count_include_pad=False),
        **named("avg_pool2d", IMAGE[0], (7, 6), divisor_override=5),
        **named("lp_pool2d", IMAGE, 2, 3, 2, ceil_mode=True),
        "indices": (TIES, at_maxima),
    },
    "adaptive": {
        **named("adaptive_avg_pool1d adaptive_max_pool1d", LINE, 4),
        **named("adaptive_avg_pool2d adaptive_max_pool2d", TIES, (9, 4)),
        **named("adaptive_avg_pool2d adaptive_max_pool2d", TIES, 1),
        **named("adaptive_avg_pool3d", VOLUME, (3, None, 2)),
    },
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ["cpu", full("cuda")], indirect=True)
def test_values_and_derivatives_are_pytorchs(family, target):
    faults = differences_from_pytorch(FAMILIES[family], target)
    assert not faults, "\n".join(faults)


def windows(lib, x, w):
    hidden = lib.f.max_pool1d(lib.f.conv1d(x, w, stride=2, padding=1, groups=2), 2).sin()
    return lib.f.avg_pool1d(lib.f.conv_transpose1d(hidden, w, groups=2), 2)


def test_jacobians_do_many_convolutions_at_once():
    x, w = normal(2, 4, 7), normal(6, 2, 3)

    def jacobians(x, w):
        y = windows(Library(mw), x, w)
        by_weight = mw.jacobian(y, w)
        return {"x": mw.jacobian(y, x), "w": by_weight, "ww": mw.jacobian(by_weight[0, 0], w)}

    function, point = partial(windows, Library(torch)), (torch.tensor(x), torch.tensor(w))
    by_x, by_weight = torch.func.jacrev(function, (0, 1))(*point)
    twice = torch.func.jacrev(torch.func.jacrev(function, 1), 1)(*point)[0, 0]
    assert_all_close(mw.run(jacobians, x, w), {"x": by_x, "w": by_weight, "ww": twice})


def test_a_weights_gradient_keeps_its_exact_zeros():
    layer = mw.nn.Conv2d(64, 64, 3, padding=1, bias=False)
    x, seed = np.zeros((2, 64, 8, 8), np.float32), normal(2, 64, 8, 8, dtype=np.float32)
    x[:, :, 3, 4] = normal(2, 64, dtype=np.float32)
    seed[:, :, 4, 5] = 0
    trainer = mw.Trainer(lambda x, seed: (layer(x) * seed).sum(), mw.optim.SGD())
    (gradient,) = trainer.gradients(x, seed).values()
    assert not gradient[:, :, 0, 0].any()
    assert gradient[:, :, 1:].all()
