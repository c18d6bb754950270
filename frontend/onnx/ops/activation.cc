// Activations and dropout. ONNX defines most by other operators, but those definitions overflow in
// the branch not taken, which spoils a gradient. At a kink the gradient here is PyTorch's.
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

template <typename Op>
Result unary(Node& node) {
  return apply<Op>(node.input(0));
}

template <typename Op>
Result alongAxis(Node& node) {
  MW_TRY(const int64_t dim, node.axis(-1));
  return node.builder().make<Op>(node.input(0).value(), dim);
}

/// x where it is positive, and alpha * (exp(x / width) - 1) elsewhere.
Tensor exponentialUnit(Tensor x, double alpha, double width = 1) {
  const Tensor positive = x > 0;
  return select(positive, x, (apply<ExpOp>(select(positive, 0, x) / width) - 1) * alpha);
}

Tensor clampToUnit(Tensor x) { return select(x <= 0, 0, select(x >= 1, 1, x)); }

Result convertGelu(Node& node) {
  MW_TRY(const StringRef approximation, node.choice("approximate", {"none", "tanh"}));
  return approximation == "tanh" ? unary<GeluTanhOp>(node) : unary<GeluOp>(node);
}

Result convertLeakyRelu(Node& node) {
  const Tensor x = node.input(0);
  return select(x > 0, x, x * node.number("alpha", 0.01));
}

Result convertPRelu(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Tensor slope, node.stretch(node.input(1), x.shape()));
  return select(x > 0, x, x * slope);
}

Result convertThresholdedRelu(Node& node) {
  return select(node.input(0) > node.number("alpha", 1), node.input(0), 0);
}

Result convertElu(Node& node) { return exponentialUnit(node.input(0), node.number("alpha", 1)); }

Result convertCelu(Node& node) {
  return exponentialUnit(node.input(0), node.number("alpha", 1), node.number("alpha", 1));
}

Result convertSelu(Node& node) {
  return exponentialUnit(node.input(0), node.number("alpha", 1.6732632423543772)) *
         node.number("gamma", 1.0507009873554805);
}

Result convertHardSigmoid(Node& node) {
  return clampToUnit(node.input(0) * node.number("alpha", 0.2) + node.number("beta", 0.5));
}

Result convertHardSwish(Node& node) { return node.input(0) * clampToUnit(node.input(0) / 6 + 0.5); }

Result convertSoftplus(Node& node) { return softplus(node.input(0)); }

Result convertSoftsign(Node& node) { return node.input(0) / (1 + apply<AbsOp>(node.input(0))); }

Result convertMish(Node& node) { return node.input(0) * apply<TanhOp>(softplus(node.input(0))); }

Result convertSwish(Node& node) {
  return node.input(0) * apply<SigmoidOp>(node.input(0) * node.number("alpha", 1));
}

Result convertDropout(Node& node) {
  MW_TRY(const int64_t training, node.input(2) ? node.constantInteger(2) : 0);
  // PyTorch's attention drops weights whatever the mode, though its export does not say so.
  if (training != 0 || node.isFromTorch("scaled_dot_product_attention")) {
    MW_TRY(const double ratio, node.input(1) ? node.constantNumber(1) : 0.5);
    if (ratio != 0) {
      return node.fail(
          llvm::formatv("dropout in training mode, here with ratio {0}, is not "
                        "supported; call model.eval() before exporting, or set the "
                        "model's dropout to 0",
                        ratio));
    }
  }
  const Tensor x = node.input(0);
  node.setOutput(1, node.builder().fill(x.shape(), node.builder().getBoolAttr(true)));
  return x;
}

}  // namespace

Converters activationConverters() {
  return {
      {"Celu", convertCelu},
      {"Dropout", convertDropout},
      {"Elu", convertElu},
      {"Gelu", convertGelu},
      {"HardSigmoid", convertHardSigmoid},
      {"HardSwish", convertHardSwish},
      {"LeakyRelu", convertLeakyRelu},
      {"LogSoftmax", alongAxis<LogSoftmaxOp>},
      {"Mish", convertMish},
      {"PRelu", convertPRelu},
      {"Relu", unary<ReluOp>},
      {"Selu", convertSelu},
      {"Shrink", Node::expandDefinition},
      {"Sigmoid", unary<SigmoidOp>},
      {"Softmax", alongAxis<SoftmaxOp>},
      {"Softplus", convertSoftplus},
      {"Softsign", convertSoftsign},
      {"Swish", convertSwish},
      {"Tanh", unary<TanhOp>},
      {"ThresholdedRelu", convertThresholdedRelu},
  };
}

}  // namespace meshwright::onnx_import
