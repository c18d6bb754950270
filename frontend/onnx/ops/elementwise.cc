// Arithmetic, comparisons, logic and casts.
#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

using fn::kInfinity;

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

Result convertMean(Node& node) {
  MW_TRY(const Tensor total, fold<AddOp>(node));
  return total / static_cast<double>(node.inputs().size());
}

Result convertPow(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  return fn::power(inputs[0], inputs[1]);
}

Result convertMod(Node& node) {
  MW_TRY(const auto inputs, node.broadcastInputs());
  return (node.flag("fmod") ? fn::truncatedRemainder : fn::flooredRemainder)(inputs[0], inputs[1]);
}

// PyTorch exports some clamps as Max and Min. A value on the bound keeps its whole gradient.
template <typename Op, Comparison beyond>
Result clampOrFold(Node& node) {
  const bool clamps =
      node.isFromTorch("clamp") || node.isFromTorch("clamp_min") || node.isFromTorch("clamp_max");
  if (!clamps || node.inputs().size() != 2 || !fn::isFloat(node.input(0))) return fold<Op>(node);
  MW_TRY(const auto inputs, node.broadcastInputs());
  return fn::bounded(inputs[0], beyond, inputs[1]);
}

// PyTorch exports logsigmoid as a Log of a Sigmoid, which underflows to 0.
Result convertLog(Node& node) {
  auto sigmoid = node.input(0).value().getDefiningOp<SigmoidOp>();
  return sigmoid ? fn::logSigmoid(node.builder()(sigmoid.getInput())) : unary<LogOp>(node);
}

// PyTorch exports std as a Sqrt of the call `%var_N`, or of its broadcast if it keeps dimensions.
Result convertSqrt(Node& node) {
  const StringRef call = node.torchArgument("sqrt", 0).rtrim("_0123456789");
  if (call == "%var" || call == "%broadcast_in_dim") return fn::rootOfSquares(node.input(0));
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
           fn::stretch(elementsIn(given) == 1 ? reshape(given, {}) : given, x.shape()));
    x = fn::bounded(x, beyond, bound);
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
      {"Acos", byFormula<fn::arccosine>},
      {"Acosh", byFormula<fn::inverseCosh>},
      {"Add", fold<AddOp>},
      {"And", fold<AndOp>},
      {"Asin", byFormula<fn::arcsine>},
      {"Asinh", byFormula<fn::inverseSinh>},
      {"Atan", unary<AtanOp>},
      {"Atanh", byFormula<fn::inverseTanh>},
      {"Cast", convertCast},
      {"CastLike", convertCastLike},
      {"Ceil", byFormula<fn::ceiling>},
      {"Clip", convertClip},
      {"Cos", unary<CosOp>},
      {"Cosh", byFormula<fn::hyperbolicCosine>},
      {"Div", fold<DivOp>},
      {"Equal", comparison<Comparison::Eq>},
      {"Erf", unary<ErfOp>},
      {"Exp", unary<ExpOp>},
      {"Floor", unary<FloorOp>},
      {"Greater", comparison<Comparison::Gt>},
      {"GreaterOrEqual", comparison<Comparison::Ge>},
      {"IsInf", convertIsInf},
      {"IsNaN", byFormula<fn::isNan>},
      {"Less", comparison<Comparison::Lt>},
      {"LessOrEqual", comparison<Comparison::Le>},
      {"Log", convertLog},
      {"Max", clampOrFold<MaximumOp, Comparison::Lt>},
      {"Mean", convertMean},
      {"Min", clampOrFold<MinimumOp, Comparison::Gt>},
      {"Mod", convertMod},
      {"Mul", fold<MulOp>},
      {"Neg", unary<NegOp>},
      {"Not", unary<NotOp>},
      {"Or", fold<OrOp>},
      {"Pow", convertPow},
      {"Reciprocal", byFormula<fn::reciprocal>},
      {"Round", byFormula<fn::roundHalfToEven>},
      {"Sign", unary<SignOp>},
      {"Sin", unary<SinOp>},
      {"Sinh", byFormula<fn::hyperbolicSine>},
      {"Sqrt", convertSqrt},
      {"Sub", fold<SubOp>},
      {"Sum", fold<AddOp>},
      {"Tan", byFormula<fn::tangent>},
      {"Where", convertWhere},
      {"Xor", comparison<Comparison::Ne>},
  };
}

}  // namespace meshwright::onnx_import
