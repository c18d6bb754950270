"""`cpu=`, which picks the processor that kernels are generated for."""

import platform

import numpy as np
import pytest

import meshwright as mw

X = np.arange(-8, 8, dtype=np.float32) / 4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86's")
def test_kernels_are_for_the_named_cpu():
    np.testing.assert_array_equal(mw.run(lambda x: x.floor(), X, cpu="x86-64"), np.floor(X))
    with pytest.raises(mw.Error, match=r"compiled for 'aarch64.*this machine is x86_64"):
        mw.run(lambda x: x.floor(), X, cpu="aarch64")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu": "z80"}, "no CPU 'z80'.*x86-64-v3"),
        ({"cpu": 3}, "takes a name"),
        ({"cpu": "x86-64", "target": "cuda"}, "only with the target 'cpu'"),
    ],
)
def test_a_cpu_that_cannot_apply_is_refused(options, message):
    with pytest.raises(mw.Error, match=message):
        mw.run(lambda x: x.floor(), X, **options)
