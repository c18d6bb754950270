"""Each differentiable elementwise op on floats, with the PyTorch function that it must equal.

A row is all the test that a new op needs: test_elementwise_ops.py and test_derivatives.py read it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Op:
    reference: Callable
    operands: int = 1
    # The operands are drawn from this range.
    low: float = -1.5
    high: float = 1.5
    # Operands at which the result has no error at all.
    exact: tuple[float, ...] = ()


def gelu_slope(a, approximate="none"):
    return torch.ops.aten.gelu_backward(torch.ones_like(a), a, approximate=approximate)


OPS = {
    "neg": Op(torch.neg),
    "exp": Op(torch.exp, exact=(0,)),
    "expm1": Op(torch.expm1, exact=(0,)),
    "sin": Op(torch.sin, exact=(0,)),
    "cos": Op(torch.cos, exact=(0,)),
    "atan": Op(torch.atan),
    "tanh": Op(torch.tanh, exact=(0,)),
    "erf": Op(torch.erf),
    "erfc": Op(torch.erfc),
    "sigmoid": Op(torch.sigmoid, exact=(0,)),
    "gelu": Op(functional.gelu),
    "gelu_slope": Op(gelu_slope),
    "gelu_tanh": Op(partial(functional.gelu, approximate="tanh")),
    "gelu_tanh_slope": Op(partial(gelu_slope, approximate="tanh")),
    "abs": Op(torch.abs),
    "sign": Op(torch.sign, exact=(0,)),
    "floor": Op(torch.floor, exact=(-1, 0, 2**30)),
    "relu": Op(torch.relu),
    "sqrt": Op(torch.sqrt, low=0.5, exact=(0, 9, 2**40)),
    "rsqrt": Op(torch.rsqrt, low=0.5),
    "log": Op(torch.log, low=0.5, exact=(1,)),
    "log1p": Op(torch.log1p, low=0.5, exact=(0,)),
    "add": Op(torch.add, 2),
    "sub": Op(torch.sub, 2),
    "mul": Op(torch.mul, 2),
    "maximum": Op(torch.maximum, 2),
    "minimum": Op(torch.minimum, 2),
    "relu_pass": Op(lambda a, b: torch.where(a > 0, b, 0), 2),
    "div": Op(torch.div, 2, low=0.5),
    "pow": Op(torch.pow, 2, low=0.5),
    "log2": Op(torch.log2, low=0.5, exact=tuple(2.0**n for n in range(-149, 128))),
}
