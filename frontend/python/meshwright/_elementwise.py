"""Elementwise functions. They broadcast, and promote their operands' types."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshwright._errors import error
from meshwright._tracing import TensorLike, as_tensor, call, operands

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


def apply(name: str, *values: TensorLike, settings: tuple[float, ...] = ()) -> Tensor:
    return call("elementwise", name, operands(*values), settings)


def unary(name: str) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike) -> Tensor:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    return function


def binary(name: str) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(x: TensorLike, y: TensorLike) -> Tensor:
        return apply(name, x, y)

    function.__name__ = function.__qualname__ = name
    return function


abs = unary("abs")
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
ceil = unary("ceil")
cos = unary("cos")
cosh = unary("cosh")
erf = unary("erf")
erfc = unary("erfc")
exp = unary("exp")
expm1 = unary("expm1")
floor = unary("floor")
frac = unary("frac")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
log10 = unary("log10")
log1p = unary("log1p")
log2 = unary("log2")
logical_not = unary("logical_not")
neg = unary("neg")
reciprocal = unary("reciprocal")
relu = unary("relu")
round = unary("round")
rsqrt = unary("rsqrt")
sigmoid = unary("sigmoid")
sign = unary("sign")
sin = unary("sin")
sinh = unary("sinh")
sqrt = unary("sqrt")
square = unary("square")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")

add = binary("add")
atan2 = binary("atan2")
div = binary("div")
eq = binary("eq")
floor_divide = binary("floor_divide")
fmod = binary("fmod")
ge = binary("ge")
gt = binary("gt")
hypot = binary("hypot")
le = binary("le")
logaddexp = binary("logaddexp")
logical_and = binary("logical_and")
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
lt = binary("lt")
maximum = binary("maximum")
minimum = binary("minimum")
mul = binary("mul")
ne = binary("ne")
pow = binary("pow")
remainder = binary("remainder")
sub = binary("sub")
xlogy = binary("xlogy")

# Paddle's names and NumPy's ufuncs, where they differ from PyTorch's names.
SYNONYMS = {
    "absolute": abs,
    "arccos": acos,
    "arccosh": acosh,
    "arcsin": asin,
    "arcsinh": asinh,
    "arctan": atan,
    "arctan2": atan2,
    "arctanh": atanh,
    "divide": div,
    "equal": eq,
    "greater": gt,
    "greater_equal": ge,
    "less": lt,
    "less_equal": le,
    "multiply": mul,
    "negative": neg,
    "not_equal": ne,
    "power": pow,
    "rint": round,
    "subtract": sub,
}


def logical(name: str, *values: TensorLike) -> Tensor:
    """For Python's &, |, ^ and ~, which would mean something else on integers."""
    tensors = operands(*values)
    if any(tensor.dtype.kind != "b" for tensor in tensors):
        raise error(f"&, |, ^ and ~ need booleans; compare first, or call {name}")
    return apply(name, *tensors)


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Tensor:
    return call("where", as_tensor(condition), *operands(x, y))


def clamp(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    x = as_tensor(x)
    bounds = [None if bound is None else operands(x, bound)[1] for bound in (min, max)]
    return call("clamp", x, *bounds)


def masked_fill(x: TensorLike, mask: TensorLike, value: TensorLike) -> Tensor:
    x, value = operands(x, value)
    return call("masked_fill", x, as_tensor(mask), value)


def lerp(x: TensorLike, y: TensorLike, weight: TensorLike) -> Tensor:
    x, y, weight = operands(x, y, weight)
    return x + weight * (y - x)
