// Where a formula has cases, each is smooth up to its edge and is given harmless operands outside
// it. Its derivatives of every order are then right, and finite wherever the function's are.
#include "frontend/functions/maths.h"

#include <cmath>
#include <numbers>

namespace meshwright::fn {
namespace {

using std::numbers::pi;

/// Whether the sign bit is set, as it is in -0.
Tensor isSigned(Tensor x) { return apply<OrOp>(x < 0, 1 / x < 0); }

Tensor signOf(Tensor isNegative, Tensor like) { return select(isNegative, -1, like.filled(1)); }

struct Division {
  Tensor quotient;
  Tensor remainder;
};

/// Rounds toward zero. Floats are divided in float64, since in float32 the quotient could round up
/// to the next integer.
Division divide(Tensor a, Tensor b) {
  if (!isFloat(a)) return {a / b, a - a / b * b};
  const Tensor wideA = convert(a, a.builder().getF64Type());
  const Tensor wideB = convert(b, a.builder().getF64Type());
  const Tensor quotient = truncated(wideA / wideB);
  const Tensor remainder = select(equal(quotient, 0), wideA, wideA - quotient * wideB);
  return {convert(quotient, a.elementType()), convert(remainder, a.elementType())};
}

Tensor opposes(Tensor remainder, Tensor divisor) {
  return select(divisor < 0, remainder > 0, remainder < 0);
}

}  // namespace

Tensor reciprocal(Tensor x) { return 1 / x; }
Tensor ceiling(Tensor x) { return -apply<FloorOp>(-x); }
Tensor truncated(Tensor x) { return select(x < 0, ceiling(x), apply<FloorOp>(x)); }
Tensor isNan(Tensor x) { return compare(Comparison::Ne, x, x); }
Tensor isFinite(Tensor x) { return apply<AbsOp>(x) < kInfinity; }

Tensor roundHalfToEven(Tensor x) {
  const Tensor below = apply<FloorOp>(x);
  const Tensor fraction = x - below;
  const Tensor isOdd = apply<FloorOp>(below * 0.5) * 2 < below;
  return select(apply<OrOp>(fraction > 0.5, equal(fraction, 0.5) & isOdd), below + 1, below);
}

Tensor tangent(Tensor x) { return apply<SinOp>(x) / apply<CosOp>(x); }
Tensor arcsine(Tensor x) { return 2 * apply<AtanOp>(x / (1 + apply<SqrtOp>((1 - x) * (1 + x)))); }

// pi / 2 - arcsine(x) would cancel near 1.
Tensor arccosine(Tensor x) { return 2 * apply<AtanOp>(apply<SqrtOp>((1 - x) / (1 + x))); }

Tensor arctangent2(Tensor y, Tensor x) {
  const Tensor isSteep = apply<AbsOp>(y) > apply<AbsOp>(x);
  const Tensor shorter = select(isSteep, x, y);
  const Tensor longer = select(isSteep, y, x);
  const Tensor isEndless = equal(apply<AbsOp>(shorter), kInfinity);
  const Tensor isOrigin = equal(longer, 0) & equal(shorter, 0);
  const Tensor ratio = select(isEndless, apply<SignOp>(shorter), select(isOrigin, 0, shorter)) /
                       select(isEndless, apply<SignOp>(longer), select(isOrigin, 1, longer));
  const Tensor angle = apply<AtanOp>(ratio);
  const Tensor halfTurn = signOf(isSigned(y), y) * pi;
  return select(isSteep, halfTurn * 0.5 - angle, select(isSigned(x), angle + halfTurn, angle));
}

// The difference of two exponentials would cancel near 0.
Tensor hyperbolicSine(Tensor x) { return (apply<Expm1Op>(x) - apply<Expm1Op>(-x)) * 0.5; }
Tensor hyperbolicCosine(Tensor x) { return (apply<ExpOp>(x) + apply<ExpOp>(-x)) * 0.5; }

Tensor inverseSinh(Tensor x) {
  const Tensor sign = signOf(x < 0, x);
  const Tensor size = x * sign;
  const Tensor isLarge = size > 1e9;  // Its square could overflow, and hides the 1.
  const Tensor small = select(isLarge, 1, size);
  return sign *
         select(isLarge, apply<LogOp>(select(isLarge, size, 1)) + std::numbers::ln2,
                apply<Log1pOp>(small + small * small / (1 + apply<SqrtOp>(1 + small * small))));
}

Tensor inverseCosh(Tensor x) {
  return apply<Log1pOp>(x - 1 + apply<SqrtOp>(x - 1) * apply<SqrtOp>(x + 1));
}

Tensor inverseTanh(Tensor x) { return (apply<Log1pOp>(x) - apply<Log1pOp>(-x)) * 0.5; }

Tensor rootOfSquares(Tensor squares) {
  const Tensor isZero = equal(squares, 0);
  return select(isZero, 0, apply<SqrtOp>(select(isZero, 1, squares)));
}

Tensor logAddExp(Tensor a, Tensor b) {
  const Tensor larger = select(a > b, a, b);
  const Tensor gap = select(a > b, b, a) - larger;
  const Tensor areEndless = equal(a, b) & equal(apply<AbsOp>(a), kInfinity);
  return larger + apply<Log1pOp>(apply<ExpOp>(select(areEndless, 0, gap)));
}

Tensor xLogY(Tensor x, Tensor y) {
  const Tensor hasNoLogarithm = apply<OrOp>(y <= 0, equal(y, kInfinity));
  return x * apply<LogOp>(select(equal(x, 0) & hasNoLogarithm, 1, y));
}

Tensor power(Tensor base, Tensor exponent) {
  const Type working = isFloat(base) ? base.elementType() : base.builder().getF64Type();
  const Tensor result = apply<PowOp>(convert(base, working), convert(exponent, working));
  if (isFloat(base) || isFloat(exponent)) return convert(result, base.elementType());
  // A GPU's power of two integers may fall just short of the integer that it should be.
  return convert(select(convert(exponent, working) < 0, result, roundHalfToEven(result)),
                 base.elementType());
}

Tensor truncatedRemainder(Tensor a, Tensor b) { return divide(a, b).remainder; }

Tensor flooredRemainder(Tensor a, Tensor b) {
  const Tensor remainder = truncatedRemainder(a, b);
  return select(opposes(remainder, b), remainder + b, remainder);
}

Tensor flooredQuotient(Tensor a, Tensor b) {
  const auto [quotient, remainder] = divide(a, b);
  return select(opposes(remainder, b), quotient - 1, quotient);
}

Tensor bounded(Tensor x, Comparison beyond, Tensor bound) {
  const Tensor isBeyond = compare(beyond, x, bound);
  const bool mayBeNan = isFloat(x) && std::isnan(fillOf(bound).value_or(std::nan("")));
  return select(mayBeNan ? apply<OrOp>(isBeyond, isNan(bound)) : isBeyond, bound, x);
}

}  // namespace meshwright::fn
