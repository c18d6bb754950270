// Activations. ONNX defines most by other operators, but those definitions overflow in the branch
// not taken, which spoils a gradient.
#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/indexing.h"
#include "frontend/functions/ranking.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

template <Result (*formula)(Tensor, int64_t)>
Result alongAxis(Node& node) {
  const Tensor x = node.input(0);
  if (node.opset() >= 13) return formula(x, node.integer("axis", -1));
  // Older opsets span all the dimensions from the axis on.
  MW_TRY(const int64_t dim, node.axis(1));
  const Shape rows = joined(x.shape().take_front(dim), elementsIn(x.shape().drop_front(dim)));
  MW_TRY(const Tensor y, formula(reshape(x, rows), dim));
  return reshape(y, x.shape());
}

Result hardmax(Tensor x, int64_t axis) {
  MW_TRY(const int64_t dim, fn::dimOf(x, axis));
  MW_TRY(const fn::Picked first, fn::extreme(Reduction::Max, x, dim, /*keepDims=*/false));
  return convert(fn::isHot(first.indices, x.shape()[dim], dim), x.elementType());
}

Result convertGelu(Node& node) {
  MW_TRY(const StringRef approximation, node.choice("approximate", {"none", "tanh"}));
  return approximation == "tanh" ? unary<GeluTanhOp>(node) : unary<GeluOp>(node);
}

Result convertLeakyRelu(Node& node) {
  const Tensor x = node.input(0);
  return fn::leakyRelu(x, x.filled(node.number("alpha", 0.01)));
}

Result convertPRelu(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Tensor slope, fn::stretch(node.input(1), x.shape()));
  return fn::leakyRelu(x, slope);
}

Result convertThresholdedRelu(Node& node) {
  return select(node.input(0) > node.number("alpha", 1), node.input(0), 0);
}

Result convertElu(Node& node) {
  return fn::exponentialUnit(node.input(0), node.number("alpha", 1));
}

Result convertCelu(Node& node) {
  return fn::exponentialUnit(node.input(0), node.number("alpha", 1), node.number("alpha", 1));
}

Result convertSelu(Node& node) {
  return fn::exponentialUnit(node.input(0), node.number("alpha", fn::kSeluAlpha)) *
         node.number("gamma", fn::kSeluScale);
}

Result convertHardSigmoid(Node& node) {
  return fn::hardSigmoid(node.input(0), node.number("alpha", 0.2), node.number("beta", 0.5));
}

Result convertSwish(Node& node) { return fn::swish(node.input(0), node.number("alpha", 1)); }

}  // namespace

Converters activationConverters() {
  return {
      {"Celu", convertCelu},
      {"Elu", convertElu},
      {"Gelu", convertGelu},
      {"HardSigmoid", convertHardSigmoid},
      {"HardSwish", byFormula<fn::hardSwish>},
      {"Hardmax", alongAxis<hardmax>},
      {"LeakyRelu", convertLeakyRelu},
      {"LogSoftmax", alongAxis<fn::logSoftmax>},
      {"Mish", byFormula<fn::mish>},
      {"PRelu", convertPRelu},
      {"Relu", unary<ReluOp>},
      {"Selu", convertSelu},
      {"Shrink", Node::expandDefinition},
      {"Sigmoid", unary<SigmoidOp>},
      {"Softmax", alongAxis<fn::softmax>},
      {"Softplus", byFormula<fn::softplus>},
      {"Softsign", byFormula<fn::softsign>},
      {"Swish", convertSwish},
      {"Tanh", unary<TanhOp>},
      {"ThresholdedRelu", convertThresholdedRelu},
  };
}

}  // namespace meshwright::onnx_import
