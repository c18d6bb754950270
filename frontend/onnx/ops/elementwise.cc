// Arithmetic, comparisons, logic and casts.
#include <numbers>

#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool isFloat(Tensor x) { return isa<FloatType>(x.elementType()); }

template <typename Op>
Result unary(Node& node) {
  return apply<Op>(node.input(0));
}

template <Tensor (*formula)(Tensor)>
Result byFormula(Node& node) {
  return formula(node.input(0));
}

/// Combines all the inputs from left to right.
template <typename Op>
Result fold(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  Tensor result = inputs[0];
  for (Tensor x : llvm::drop_begin(inputs)) result = apply<Op>(result, x);
  return result;
}

template <Comparison kind>
Result comparison(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  return compare(kind, inputs[0], inputs[1]);
}

Tensor reciprocal(Tensor x) { return 1 / x; }
Tensor ceiling(Tensor x) { return -apply<FloorOp>(-x); }
Tensor isNan(Tensor x) { return compare(Comparison::Ne, x, x); }
Tensor tangent(Tensor x) { return apply<SinOp>(x) / apply<CosOp>(x); }
Tensor arcsine(Tensor x) { return 2 * apply<AtanOp>(x / (1 + apply<SqrtOp>((1 - x) * (1 + x)))); }
Tensor arccosine(Tensor x) { return std::numbers::pi / 2 - arcsine(x); }
Tensor hyperbolicCosine(Tensor x) { return (apply<ExpOp>(x) + apply<ExpOp>(-x)) * 0.5; }
// The difference of two exponentials would cancel near 0.
Tensor hyperbolicSine(Tensor x) { return apply<TanhOp>(x) * hyperbolicCosine(x); }
Tensor inverseTanh(Tensor x) { return (apply<Log1pOp>(x) - apply<Log1pOp>(-x)) * 0.5; }
Tensor inverseCosh(Tensor x) { return apply<LogOp>(x + apply<SqrtOp>((x - 1) * (x + 1))); }

Tensor inverseSinh(Tensor x) {
  const Tensor sign = select(x < 0, -1, x.filled(1));
  const Tensor size = x * sign;
  return sign * apply<Log1pOp>(size + size * size / (1 + apply<SqrtOp>(1 + size * size)));
}

Tensor roundHalfToEven(Tensor x) {
  const Tensor below = apply<FloorOp>(x);
  const Tensor fraction = x - below;
  const Tensor isOdd = apply<FloorOp>(below * 0.5) * 2 < below;
  return select(apply<OrOp>(fraction > 0.5, equal(fraction, 0.5) & isOdd), below + 1, below);
}

Result convertMean(Node& node) {
  MW_TRY(const Tensor total, fold<AddOp>(node));
  return total / static_cast<double>(node.inputs().size());
}

Result convertPow(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  const Tensor base = inputs[0];
  const Type working = isFloat(base) ? base.elementType() : node.builder().getF64Type();
  const Tensor power = apply<PowOp>(convert(base, working), convert(inputs[1], working));
  return convert(power, base.elementType());
}

Result convertMod(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  const Tensor a = inputs[0];
  const Tensor b = inputs[1];
  Tensor remainder;
  if (isFloat(a)) {
    // In float32 the quotient could round up to the next integer.
    const Tensor wideA = convert(a, node.builder().getF64Type());
    const Tensor wideB = convert(b, node.builder().getF64Type());
    const Tensor ratio = wideA / wideB;
    const Tensor quotient = select(ratio < 0, ceiling(ratio), apply<FloorOp>(ratio));
    remainder =
        convert(select(equal(quotient, 0), wideA, wideA - quotient * wideB), a.elementType());
  } else {
    remainder = a - a / b * b;
  }
  if (node.flag("fmod")) return remainder;
  const Tensor hasWrongSign = select(b < 0, remainder > 0, remainder < 0);
  return select(hasWrongSign, remainder + b, remainder);
}

// PyTorch exports some clamps as Max and Min. A value on the bound keeps its whole gradient.
template <typename Op, Comparison beyond>
Result extreme(Node& node) {
  const bool clamps =
      node.isFromTorch("clamp") || node.isFromTorch("clamp_min") || node.isFromTorch("clamp_max");
  if (!clamps || node.inputs().size() != 2 || !isFloat(node.input(0))) return fold<Op>(node);
  MW_TRY(const auto inputs, node.broadcastInputs());
  const Tensor x = inputs[0];
  const Tensor bound = inputs[1];
  return select(apply<OrOp>(compare(beyond, x, bound), isNan(bound)), bound, x);
}

// PyTorch exports logsigmoid as a Log of a Sigmoid, which underflows to 0.
Result convertLog(Node& node) {
  auto sigmoid = node.input(0).value().getDefiningOp<SigmoidOp>();
  return sigmoid ? -softplus(-node.builder()(sigmoid.getInput())) : unary<LogOp>(node);
}

// PyTorch exports std as a Sqrt of the call `%var_N`, or of its broadcast if it keeps dimensions.
Result convertSqrt(Node& node) {
  const StringRef call = node.torchArgument("sqrt", 0).rtrim("_0123456789");
  if (call == "%var" || call == "%broadcast_in_dim") return rootOfSquares(node.input(0));
  return unary<SqrtOp>(node);
}

// A value on a bound keeps its whole gradient in torch.clamp, and has none in hardtanh and relu6.
Result convertClip(Node& node) {
  const bool saturates = node.isFromTorch("hardtanh") || node.isFromTorch("relu6");
  Tensor x = node.input(0);
  for (auto [i, beyond] : {std::pair(1, saturates ? Comparison::Le : Comparison::Lt),
                           std::pair(2, saturates ? Comparison::Ge : Comparison::Gt)}) {
    if (!node.input(i)) continue;
    const Tensor given = node.input(i);
    MW_TRY(const Tensor bound,
           node.stretch(elementsIn(given) == 1 ? reshape(given, {}) : given, x.shape()));
    x = select(compare(beyond, x, bound), bound, x);
  }
  return x;
}

Result convertIsInf(Node& node) {
  const Tensor x = node.input(0);
  const Tensor never = node.builder().fill(x.shape(), node.builder().getBoolAttr(false));
  return apply<OrOp>(node.flag("detect_positive", true) ? equal(x, kInfinity) : never,
                     node.flag("detect_negative", true) ? equal(x, -kInfinity) : never);
}

Result convertWhere(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  return select(inputs[0], inputs[1], inputs[2]);
}

Result convertCast(Node& node) {
  MW_TRY(const Type element, node.elementType("to"));
  return convert(node.input(0), element);
}

Result convertCastLike(Node& node) { return convert(node.input(0), node.input(1).elementType()); }

}  // namespace

Converters elementwiseConverters() {
  return {
      {"Abs", unary<AbsOp>},
      {"Acos", byFormula<arccosine>},
      {"Acosh", byFormula<inverseCosh>},
      {"Add", fold<AddOp>},
      {"And", fold<AndOp>},
      {"Asin", byFormula<arcsine>},
      {"Asinh", byFormula<inverseSinh>},
      {"Atan", unary<AtanOp>},
      {"Atanh", byFormula<inverseTanh>},
      {"Cast", convertCast},
      {"CastLike", convertCastLike},
      {"Ceil", byFormula<ceiling>},
      {"Clip", convertClip},
      {"Cos", unary<CosOp>},
      {"Cosh", byFormula<hyperbolicCosine>},
      {"Div", fold<DivOp>},
      {"Equal", comparison<Comparison::Eq>},
      {"Erf", unary<ErfOp>},
      {"Exp", unary<ExpOp>},
      {"Floor", unary<FloorOp>},
      {"Greater", comparison<Comparison::Gt>},
      {"GreaterOrEqual", comparison<Comparison::Ge>},
      {"IsInf", convertIsInf},
      {"IsNaN", byFormula<isNan>},
      {"Less", comparison<Comparison::Lt>},
      {"LessOrEqual", comparison<Comparison::Le>},
      {"Log", convertLog},
      {"Max", extreme<MaximumOp, Comparison::Lt>},
      {"Mean", convertMean},
      {"Min", extreme<MinimumOp, Comparison::Gt>},
      {"Mod", convertMod},
      {"Mul", fold<MulOp>},
      {"Neg", unary<NegOp>},
      {"Not", unary<NotOp>},
      {"Or", fold<OrOp>},
      {"Pow", convertPow},
      {"Reciprocal", byFormula<reciprocal>},
      {"Round", byFormula<roundHalfToEven>},
      {"Sign", unary<SignOp>},
      {"Sin", unary<SinOp>},
      {"Sinh", byFormula<hyperbolicSine>},
      {"Sqrt", convertSqrt},
      {"Sub", fold<SubOp>},
      {"Sum", fold<AddOp>},
      {"Tan", byFormula<tangent>},
      {"Where", convertWhere},
      {"Xor", comparison<Comparison::Ne>},
  };
}

}  // namespace meshwright::onnx_import
