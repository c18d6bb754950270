// Mathematical functions that are not primitives. Operands have one type, a float unless it says
// so.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

Tensor reciprocal(Tensor x);
Tensor ceiling(Tensor x);
Tensor truncated(Tensor x);
Tensor roundHalfToEven(Tensor x);
Tensor isNan(Tensor x);
Tensor isFinite(Tensor x);

Tensor tangent(Tensor x);
Tensor arcsine(Tensor x);
Tensor arccosine(Tensor x);
/// The angle of the point (x, y).
Tensor arctangent2(Tensor y, Tensor x);
Tensor hyperbolicSine(Tensor x);
Tensor hyperbolicCosine(Tensor x);
Tensor inverseSinh(Tensor x);
Tensor inverseCosh(Tensor x);
Tensor inverseTanh(Tensor x);

/// The square root, with all derivatives 0 at 0, as in PyTorch's norms and standard deviations.
Tensor rootOfSquares(Tensor squares);
Tensor logAddExp(Tensor a, Tensor b);
/// x * log(y), and 0 where x is.
Tensor xLogY(Tensor x, Tensor y);

// These take integers too.
Tensor power(Tensor base, Tensor exponent);
/// With the sign of `a`, as C's fmod.
Tensor truncatedRemainder(Tensor a, Tensor b);
/// With the sign of `b`, as Python's %.
Tensor flooredRemainder(Tensor a, Tensor b);
Tensor flooredQuotient(Tensor a, Tensor b);
/// `bound` where `x` is `beyond` it or `bound` is NaN, and `x` elsewhere.
Tensor bounded(Tensor x, Comparison beyond, Tensor bound);

}  // namespace meshwright::fn
