#include "frontend/functions/activations.h"

#include "frontend/functions/shapes.h"

namespace meshwright::fn {
namespace {

template <typename Op>
Result alongAxis(Tensor x, int64_t axis) {
  if (failed(checkFloat(x, "the input of a softmax"))) return failure();
  MW_TRY(const int64_t dim, dimOf(x, axis));
  return x.builder().make<Op>(x.value(), dim);
}

}  // namespace

Tensor leakyRelu(Tensor x, Tensor slope) {
  // At 0 itself PyTorch has no mixed derivative.
  if (isFloat(slope) && !fillOf(slope)) slope = select(x < 0, slope, apply<StopGradientOp>(slope));
  return select(x > 0, x, x * slope);
}

// At 0 itself PyTorch has the left side's slope and no curvature.
Tensor exponentialUnit(Tensor x, double alpha, double width) {
  const Tensor scaled = select(x > 0, 0, x) / width;
  return select(x > 0, x, select(x < 0, apply<Expm1Op>(scaled), scaled) * alpha);
}

Tensor hardTanh(Tensor x, double lowest, double highest) {
  return select(x <= lowest, lowest, select(x >= highest, highest, x));
}

Tensor hardSigmoid(Tensor x, double slope, double offset) {
  return hardTanh(x * slope + offset, 0, 1);
}

Tensor hardSwish(Tensor x) { return x * hardTanh(x / 6 + 0.5, 0, 1); }

Tensor softplus(Tensor x) {
  const Tensor positive = x > 0;
  return select(positive, x, 0) + apply<Log1pOp>(apply<ExpOp>(select(positive, -x, x)));
}

Tensor logSigmoid(Tensor x) { return -softplus(-x); }
Tensor softsign(Tensor x) { return x / (1 + apply<AbsOp>(x)); }
Tensor mish(Tensor x) { return x * apply<TanhOp>(softplus(x)); }
Tensor swish(Tensor x, double beta) { return x * apply<SigmoidOp>(beta == 1 ? x : x * beta); }

Result prelu(Tensor x, Tensor weight) {
  if (failed(checkFloat(x, "the input of a prelu"))) return failure();
  weight = convert(weight, x.elementType());
  if (elementsIn(weight) == 1) return leakyRelu(x, broadcastTo(reshape(weight, {}), x.shape()));
  if (x.rank() >= 2 && weight.shape() == x.shape().slice(1, 1)) {
    return leakyRelu(x, broadcast(weight, x.shape(), {1}));
  }
  return refuse(x, "slopes of shape {0} are neither one number nor one per channel of {1}",
                listText(weight.shape()), listText(x.shape()));
}

Result glu(Tensor x, int64_t axis) {
  if (failed(checkFloat(x, "the input of a glu"))) return failure();
  MW_TRY(const int64_t dim, dimOf(x, axis));
  const int64_t half = x.shape()[dim] / 2;
  MW_TRY(const Tensors halves, split(x, {half, half}, dim));
  return halves[0] * apply<SigmoidOp>(halves[1]);
}

Result softmax(Tensor x, int64_t axis) { return alongAxis<SoftmaxOp>(x, axis); }
Result logSoftmax(Tensor x, int64_t axis) { return alongAxis<LogSoftmaxOp>(x, axis); }

}  // namespace meshwright::fn
