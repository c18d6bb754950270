#include "frontend/functions/elementwise.h"

#include <numbers>

#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"

namespace meshwright::fn {
namespace {

using Settings = ArrayRef<double>;
using Operands = ArrayRef<Tensor>;
using Table = std::vector<ElementwiseFunction>;
using enum Domain;

ElementwiseFunction unary(StringRef name, Domain domain, Tensor (*formula)(Tensor)) {
  return {name, 1, domain, {}, [=](Operands x, Settings) { return formula(x[0]); }};
}

ElementwiseFunction binary(StringRef name, Domain domain, Tensor (*formula)(Tensor, Tensor)) {
  return {name, 2, domain, {}, [=](Operands x, Settings) { return formula(x[0], x[1]); }};
}

ElementwiseFunction tuned(StringRef name, std::vector<Setting> settings,
                          Tensor (*formula)(Tensor, Settings)) {
  return {name, 1, Floats, std::move(settings),
          [=](Operands x, Settings numbers) { return formula(x[0], numbers); }};
}

template <typename Op>
Tensor pair(Tensor a, Tensor b) {
  return apply<Op>(a, b);
}

template <Comparison kind>
Tensor comparison(Tensor a, Tensor b) {
  // Booleans would compare as signed numbers, of which true is the smaller.
  const Type element = isBool(a) ? a.builder().getI8Type() : a.elementType();
  return compare(kind, convert(a, element), convert(b, element));
}

/// Integers are whole already.
template <Tensor (*formula)(Tensor)>
Tensor rounding(Tensor x) {
  return isFloat(x) ? formula(x) : x;
}

Table maths() {
  return {
      unary("abs", Numbers, apply<AbsOp>),
      unary("acos", Floats, arccosine),
      unary("acosh", Floats, inverseCosh),
      unary("asin", Floats, arcsine),
      unary("asinh", Floats, inverseSinh),
      unary("atan", Floats, apply<AtanOp>),
      unary("atanh", Floats, inverseTanh),
      unary("ceil", Any, rounding<ceiling>),
      unary("cos", Floats, apply<CosOp>),
      unary("cosh", Floats, hyperbolicCosine),
      unary("erf", Floats, apply<ErfOp>),
      unary("erfc", Floats, apply<ErfcOp>),
      unary("exp", Floats, apply<ExpOp>),
      unary("expm1", Floats, apply<Expm1Op>),
      unary("floor", Any, rounding<apply<FloorOp>>),
      unary("frac", Floats, [](Tensor x) { return x - truncated(x); }),
      unary("isfinite", Floats, isFinite),
      unary("isinf", Floats, [](Tensor x) { return equal(apply<AbsOp>(x), kInfinity); }),
      unary("isnan", Floats, isNan),
      unary("log", Floats, apply<LogOp>),
      unary("log10", Floats, [](Tensor x) { return apply<LogOp>(x) / std::numbers::ln10; }),
      unary("log1p", Floats, apply<Log1pOp>),
      unary("log2", Floats, apply<Log2Op>),
      unary("logical_not", Bools, apply<NotOp>),
      unary("neg", Numbers, apply<NegOp>),
      unary("reciprocal", Floats, reciprocal),
      unary("round", Any, rounding<roundHalfToEven>),
      unary("rsqrt", Floats, apply<RsqrtOp>),
      unary("sign", Numbers, apply<SignOp>),
      unary("sin", Floats, apply<SinOp>),
      unary("sinh", Floats, hyperbolicSine),
      unary("sqrt", Floats, apply<SqrtOp>),
      unary("square", Numbers, [](Tensor x) { return x * x; }),
      unary("tan", Floats, tangent),
      unary("tanh", Floats, apply<TanhOp>),
      unary("trunc", Any, rounding<truncated>),
  };
}

Table activations() {
  return {
      tuned("celu", {{"alpha", 1}},
            [](Tensor x, Settings s) { return exponentialUnit(x, s[0], s[0]); }),
      tuned("elu", {{"alpha", 1}}, [](Tensor x, Settings s) { return exponentialUnit(x, s[0]); }),
      unary("gelu", Floats, apply<GeluOp>),
      unary("gelu_tanh", Floats, apply<GeluTanhOp>),
      tuned("hardshrink", {{"lambd", 0.5}},
            [](Tensor x, Settings s) { return select(apply<AbsOp>(x) <= s[0], 0, x); }),
      unary("hardsigmoid", Floats, [](Tensor x) { return hardSigmoid(x, 1.0 / 6, 0.5); }),
      unary("hardswish", Floats, hardSwish),
      tuned("hardtanh", {{"min_val", -1}, {"max_val", 1}},
            [](Tensor x, Settings s) { return hardTanh(x, s[0], s[1]); }),
      tuned("leaky_relu", {{"negative_slope", 0.01}},
            [](Tensor x, Settings s) { return leakyRelu(x, x.filled(s[0])); }),
      unary("logsigmoid", Floats, logSigmoid),
      unary("mish", Floats, mish),
      unary("relu", Numbers, apply<ReluOp>),
      unary("relu6", Numbers, [](Tensor x) { return hardTanh(x, 0, 6); }),
      unary("selu", Floats, [](Tensor x) { return exponentialUnit(x, kSeluAlpha) * kSeluScale; }),
      unary("sigmoid", Floats, apply<SigmoidOp>),
      unary("silu", Floats, [](Tensor x) { return swish(x); }),
      tuned("softplus", {{"beta", 1}, {"threshold", 20}},
            [](Tensor x, Settings s) {
              const Tensor scaled = x * s[0];
              return select(scaled > s[1], x, softplus(scaled) / s[0]);
            }),
      tuned("softshrink", {{"lambd", 0.5}},
            [](Tensor x, Settings s) {
              return select(apply<AbsOp>(x) <= s[0], 0, x - apply<SignOp>(x) * s[0]);
            }),
      unary("softsign", Floats, softsign),
      unary("tanhshrink", Floats, [](Tensor x) { return x - apply<TanhOp>(x); }),
      tuned("threshold", {{"threshold", 0}, {"value", 0}},
            [](Tensor x, Settings s) { return select(x <= s[0], s[1], x); }),
  };
}

Table pairs() {
  return {
      binary("add", Any, [](Tensor a, Tensor b) { return isBool(a) ? apply<OrOp>(a, b) : a + b; }),
      binary("atan2", Floats, arctangent2),
      binary("div", Floats, pair<DivOp>),
      binary("eq", Any, comparison<Comparison::Eq>),
      binary("floor_divide", Numbers, flooredQuotient),
      binary("fmod", Numbers, truncatedRemainder),
      binary("ge", Any, comparison<Comparison::Ge>),
      binary("gt", Any, comparison<Comparison::Gt>),
      binary("hypot", Floats, [](Tensor a, Tensor b) { return rootOfSquares(a * a + b * b); }),
      binary("le", Any, comparison<Comparison::Le>),
      binary("logaddexp", Floats, logAddExp),
      binary("logical_and", Bools, pair<AndOp>),
      binary("logical_or", Bools, pair<OrOp>),
      binary("logical_xor", Bools, comparison<Comparison::Ne>),
      binary("lt", Any, comparison<Comparison::Lt>),
      binary("maximum", Numbers, pair<MaximumOp>),
      binary("minimum", Numbers, pair<MinimumOp>),
      binary("mul", Any, [](Tensor a, Tensor b) { return isBool(a) ? a & b : a * b; }),
      binary("ne", Any, comparison<Comparison::Ne>),
      binary("pow", Numbers, power),
      binary("remainder", Numbers, flooredRemainder),
      binary("sub", Numbers, pair<SubOp>),
      binary("xlogy", Floats, xLogY),
  };
}

Tensors within(Domain domain, Operands operands) {
  if (domain == Bools) return llvm::map_to_vector(operands, asBool);
  return llvm::map_to_vector(promoteTogether(operands), [&](Tensor x) {
    if (domain == Floats) return asFloat(x);
    return domain == Numbers && isBool(x) ? convert(x, x.builder().getI64Type()) : x;
  });
}

LogicalResult checkMask(Tensor mask) {
  if (isBool(mask)) return success();
  return refuse(mask, "the condition must be bool, not {0}; compare it with 0 first",
                typeName(mask.elementType()));
}

}  // namespace

ArrayRef<ElementwiseFunction> elementwiseFunctions() {
  static const Table kTable = [] {
    Table all;
    for (auto family : {maths, activations, pairs}) llvm::append_range(all, family());
    return all;
  }();
  return kTable;
}

Result elementwise(StringRef name, ArrayRef<Tensor> operands, ArrayRef<double> settings) {
  const ArrayRef<ElementwiseFunction> all = elementwiseFunctions();
  const auto* function = std::ranges::find(all, name, &ElementwiseFunction::name);
  if (function == all.end()) {
    return refuse(operands[0], "there is no elementwise function '{0}'", name);
  }
  if (std::ssize(operands) != function->operands || settings.size() > function->settings.size()) {
    return refuse(operands[0], "{0} takes {1} tensors and up to {2} numbers, not {3} and {4}", name,
                  function->operands, function->settings.size(), operands.size(), settings.size());
  }
  SmallVector<double> numbers(settings);
  for (const Setting& setting : llvm::drop_begin(function->settings, settings.size())) {
    numbers.push_back(setting.fallback);
  }
  MW_TRY(const Tensors alike, broadcastTogether(within(function->domain, operands)));
  return function->formula(alike, numbers);
}

Result where(Tensor condition, Tensor a, Tensor b) {
  if (failed(checkMask(condition))) return failure();
  const Tensors values = promoteTogether({a, b});
  MW_TRY(const Tensors alike, broadcastTogether({condition, values[0], values[1]}));
  return select(alike[0], alike[1], alike[2]);
}

Result clamp(Tensor x, Tensor lowest, Tensor highest) {
  for (auto [bound, beyond] :
       {std::pair(lowest, Comparison::Lt), std::pair(highest, Comparison::Gt)}) {
    if (!bound) continue;
    MW_TRY(const Tensors alike, broadcastTogether(within(Numbers, {x, bound})));
    x = bounded(alike[0], beyond, alike[1]);
  }
  return x;
}

Result maskedFill(Tensor x, Tensor mask, Tensor value) {
  if (failed(checkMask(mask))) return failure();
  MW_TRY(mask, stretch(mask, x.shape()));
  MW_TRY(value, stretch(convert(value, x.elementType()), x.shape()));
  return select(mask, value, x);
}

}  // namespace meshwright::fn
