// Arithmetic, logic and activations. At a tie or a bound, the gradients are Paddle's.
#include "frontend/functions/elementwise.h"

#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright::paddle_import {
namespace {

constexpr StringLiteral kUnchanged =
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 "
    "logical_not logsigmoid mish reciprocal relu relu6 rsqrt sigmoid sign silu sin sinh softsign "
    "sqrt square tan tanh trunc";

/// `function` is the name in fn::elementwise, and the signature's settings are its numbers.
OpRow unary(StringRef names, StringRef function, StringRef signature = "x") {
  return {names, signature, [=](Node& node) {
            SmallVector<StringRef> words;
            llvm::SplitString(signature.split(';').second, words);
            SmallVector<double> settings;
            for (const StringRef word : words) {
              const StringRef name = word.split('=').first;
              if (node.has(name)) settings.push_back(node.number(name));
            }
            return fn::elementwise(function, node.input(), settings);
          }};
}

/// A .pdmodel's `axis` says where the dimensions of the lower rank start among the other's.
FailureOr<Tensors> alignedOperands(Node& node) {
  Tensors operands = {node.input(), node.input("y")};
  const int64_t axis = node.integer("axis", -1);
  const int64_t rank = std::max(operands[0].rank(), operands[1].rank());
  for (Tensor& operand : operands) {
    if (axis < 0 || axis >= rank - operand.rank()) continue;
    operand = reshape(operand, joined(operand.shape(), Shape(rank - axis - operand.rank(), 1)));
  }
  return fn::broadcastTogether(fn::promoteTogether(operands));
}

OpRow binary(StringRef names, StringRef function) {
  return {names, "x y", [=](Node& node) -> Result {
            MW_TRY(const Tensors operands, alignedOperands(node));
            return fn::elementwise(function, operands);
          }};
}

OpRow ofBooleans(StringRef name, StringRef function, StringRef signature) {
  return {name, signature, [=](Node& node) -> Result {
            if (!fn::isBool(node.input())) return node.refuse("only booleans are supported");
            Tensors operands = node.list();
            llvm::append_range(operands, node.list("y"));
            return fn::elementwise(function, operands);
          }};
}

// PaddlePaddle 2 gives a tie's whole gradient to the second operand.
template <Comparison kWins>
Result convertExtreme(Node& node) {
  MW_TRY(const Tensors pair, alignedOperands(node));
  if (node.isFromProtobuf()) return select(compare(kWins, pair[0], pair[1]), pair[0], pair[1]);
  return fn::elementwise(kWins == Comparison::Gt ? "maximum" : "minimum", pair);
}

Result convertScale(Node& node) {
  const Tensor x =
      fn::isFloat(node.input()) ? node.input() : convert(node.input(), node.builder().getF64Type());
  const Tensor given = node.scalar("scale", x.elementType());
  const Tensor factor = given ? broadcastTo(given, x.shape()) : x.filled(1);
  const double bias = node.number("bias", 0);
  if (bias == 0) return x * factor;
  return node.flag("bias_after_scale", true) ? (x * factor) + bias : (x + bias) * factor;
}

Result convertPower(Node& node) {
  const Tensor exponent = node.scalar("y", node.input().elementType());
  if (!exponent) return node.refuse("it lacks its exponent");
  return fn::elementwise("pow", {node.input(), exponent});
}

Result convertClip(Node& node) {
  Tensor x = node.input();
  const Type element = fn::isFloat(x) ? x.elementType() : node.builder().getF64Type();
  const Tensor lowest = node.scalar("min", element);
  const Tensor highest = node.scalar("max", element);
  if (!node.isFromProtobuf()) return fn::clamp(x, lowest, highest);
  // PaddlePaddle 2 gives a value on a bound no gradient.
  x = convert(x, element);
  if (lowest) x = fn::bounded(x, Comparison::Le, broadcastTo(lowest, x.shape()));
  return highest ? fn::bounded(x, Comparison::Ge, broadcastTo(highest, x.shape())) : x;
}

// PaddlePaddle 2 rounds halves away from zero.
Result convertRound(Node& node) {
  const Tensor x = fn::asFloat(node.input());
  if (node.isFromProtobuf()) return fn::truncated(x + (apply<SignOp>(x) * 0.5));
  const double unit = std::pow(10.0, node.number("decimals", 0));
  return fn::roundHalfToEven(x * unit) / unit;
}

Result convertSum(Node& node) {
  MW_TRY(const Tensors terms, fn::broadcastTogether(fn::promoteTogether(node.list())));
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0]);
}

Result convertGelu(Node& node) {
  return fn::elementwise(node.flag("approximate") ? "gelu_tanh" : "gelu", node.input());
}

Result convertHardSigmoid(Node& node) {
  return fn::hardSigmoid(fn::asFloat(node.input()), node.number("slope"), node.number("offset"));
}

Result convertSelu(Node& node) {
  return fn::exponentialUnit(fn::asFloat(node.input()), node.number("alpha")) *
         node.number("scale");
}

Result convertPrelu(Node& node) {
  const Tensor slopes = node.input("alpha");
  if (node.text("mode") != "channel") {
    MW_TRY(const Tensor each, fn::stretch(slopes, node.input().shape()));
    return fn::leakyRelu(node.input(), each);
  }
  return withChannelsFirst(node, node.input(), [&](Tensor x) {
    return fn::prelu(x, reshape(slopes, {elementsIn(slopes)}));
  });
}

Result convertSwiglu(Node& node) {
  Tensors pair = {node.input(), node.input("y")};
  if (!pair[1]) {
    MW_TRY(const int64_t last, fn::dimOf(pair[0], -1));
    MW_TRY(pair, fn::split(pair[0], Shape(2, pair[0].shape()[last] / 2), last));
  }
  return fn::elementwise("mul", {fn::swish(fn::asFloat(pair[0])), pair[1]});
}

Result convertLerp(Node& node) {
  const Tensors operands = {node.input(), node.input("y"), node.input("weight")};
  MW_TRY(const Tensors alike, fn::broadcastTogether(fn::promoteTogether(operands)));
  return alike[0] + (alike[2] * (alike[1] - alike[0]));
}

Result convertDetach(Node& node) {
  return fn::isFloat(node.input()) ? apply<StopGradientOp>(node.input()) : node.input();
}

Result convertWhere(Node& node) {
  return fn::where(node.input("condition"), node.input(), node.input("y"));
}

Result convertMaskedFill(Node& node) {
  return fn::where(fn::asBool(node.input("mask")),
                   convert(node.input("value"), node.input().elementType()), node.input());
}

}  // namespace

OpRows elementwiseOps() {
  OpRows rows = {
      binary("add elementwise_add", "add"),
      binary("divide elementwise_div", "div"),
      binary("elementwise_pow", "pow"),
      binary("equal", "eq"),
      binary("floor_divide elementwise_floordiv", "floor_divide"),
      binary("greater_equal", "ge"),
      binary("greater_than", "gt"),
      binary("less_equal", "le"),
      binary("less_than", "lt"),
      binary("logical_and", "logical_and"),
      binary("logical_or", "logical_or"),
      binary("logical_xor", "logical_xor"),
      binary("multiply elementwise_mul", "mul"),
      binary("not_equal", "ne"),
      binary("remainder elementwise_mod", "remainder"),
      binary("subtract elementwise_sub", "sub"),
      ofBooleans("bitwise_and", "logical_and", "x y"),
      ofBooleans("bitwise_not", "logical_not", "x"),
      ofBooleans("bitwise_or", "logical_or", "x y"),
      ofBooleans("bitwise_xor", "logical_xor", "x y"),
      unary("celu", "celu", "x ; alpha"),
      unary("elu", "elu", "x ; alpha"),
      unary("hardshrink hard_shrink", "hardshrink", "x ; threshold"),
      unary("hardswish hard_swish", "hardswish"),
      unary("hardtanh brelu", "hardtanh", "x ; t_min t_max"),
      unary("isfinite isfinite_v2", "isfinite"),
      unary("isinf isinf_v2", "isinf"),
      unary("isnan isnan_v2", "isnan"),
      unary("leaky_relu", "leaky_relu", "x ; negative_slope=alpha"),
      unary("softplus", "softplus", "x ; beta threshold"),
      unary("softshrink", "softshrink", "x ; threshold=lambda"),
      unary("swish", "silu"),
      unary("tanh_shrink", "tanhshrink"),
      unary("thresholded_relu", "threshold", "x ; threshold value"),
      {"add_n", "x", convertSum},
      {"assign assign_out memcpy", "x output?", [](Node& node) { return node.input(); }},
      {"cast", "x", [](Node& node) { return convert(node.input(), node.resultType()); }},
      {"clip", "x min? max?", convertClip},
      {"gelu", "x", convertGelu},
      {"hardsigmoid hard_sigmoid", "x", convertHardSigmoid},
      {"lerp", "x y weight", convertLerp},
      {"masked_fill", "x mask value", convertMaskedFill},
      {"maximum elementwise_max", "x y", convertExtreme<Comparison::Gt>},
      {"minimum elementwise_min", "x y", convertExtreme<Comparison::Lt>},
      {"pow", "x y?=factor", convertPower},
      {"prelu", "x alpha", convertPrelu},
      {"round", "x", convertRound},
      {"scale", "x scale?", convertScale},
      {"selu", "x", convertSelu},
      {"share_data", "x", convertDetach},
      {"swiglu", "x y?", convertSwiglu},
      {"where", "condition x y", convertWhere},
  };
  for (const StringRef name : llvm::split(kUnchanged, ' ')) rows.push_back(unary(name, name));
  return rows;
}

}  // namespace meshwright::paddle_import
