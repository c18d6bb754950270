// Products, softmax, normalizations and dropout. paddle.jit.save sets `is_test` on every op,
// whatever the model's mode, so it is ignored here, as it is after paddle.jit.load(...).train().
#include "dialects/nn/random.h"
#include "frontend/functions/activations.h"
#include "frontend/functions/elementwise.h"
#include "frontend/functions/normalization.h"
#include "frontend/functions/products.h"
#include "frontend/functions/reductions.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

Tensor transposedIf(bool wanted, Tensor x) {
  return wanted && x.rank() > 1 ? fn::moveDim(x, x.rank() - 1, x.rank() - 2) : x;
}

Result convertMatmul(Node& node) {
  MW_TRY(const Tensor product, fn::matmul(transposedIf(node.flag("transpose_x"), node.input()),
                                          transposedIf(node.flag("transpose_y"), node.input("y"))));
  return node.has("alpha") ? product * node.number("alpha") : product;
}

Result convertAddMatmul(Node& node) {
  MW_TRY(const Tensor product, fn::matmul(node.input(), node.input("y")));
  return fn::elementwise(
      "add", {product * node.number("alpha"), node.input("input") * node.number("beta")});
}

Result convertDot(Node& node) {
  MW_TRY(const Tensor terms, fn::elementwise("mul", {node.input(), node.input("y")}));
  return fn::reduction("sum", terms, {Shape{-1}});
}

// The scale and the bias are flat.
Result convertLayerNorm(Node& node) {
  const Tensor x = node.input();
  MW_TRY(const int64_t first, fn::dimOf(x, node.integer("begin_norm_axis")));
  std::array affine = {node.input("scale"), node.input("bias")};
  for (Tensor& factor : affine) {
    MW_TRY(factor, factor ? fn::reshapeTo(factor, x.shape().drop_front(first)) : factor);
  }
  return fn::layerNorm(x, first, affine[0], affine[1], node.number("epsilon"));
}

Result convertGroupNorm(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) {
    return fn::groupNorm(x, node.integer("groups", x.shape()[1]), node.input("scale"),
                         node.input("bias"), node.number("epsilon"));
  });
}

// Unlike PyTorch's, the running variance follows the biased one, and `momentum` weighs the past.
Result batchNorm(Node& node, Tensor x) {
  std::array running = {node.input("mean"), node.input("variance")};
  const RankedTensorType type = running[0].type();
  if (!fn::isFloat(x) || !fn::isFloat(running[0]) || running[1].type() != type ||
      type.getShape() != x.shape().slice(1, 1)) {
    return node.refuse("it needs floats, and statistics for each of {0} channels", x.shape()[1]);
  }
  x = convert(x, type.getElementType());
  std::array used = running;
  if (!node.flag("use_global_stats")) {
    const Shape dims = otherDims(x.rank(), {1});
    const Tensor average = mean(x, dims);
    const Tensor centered = x - spread(average, x.shape(), dims);
    used = {average, mean(centered * centered, dims)};
    const Tensor isTraining = broadcastTo(
        node.builder().make<IsTrainingOp>(RankedTensorType::get({}, node.builder().getI1Type())),
        type.getShape());
    const double momentum = node.number("momentum");
    for (auto [kept, batch] : llvm::zip_equal(running, used)) {
      const Tensor next = (kept * momentum) + (apply<StopGradientOp>(batch) * (1 - momentum));
      if (!node.flag("trainable_statistics")) batch = select(isTraining, batch, kept);
      kept = select(isTraining, next, kept);
    }
  }
  node.setResult(1, running[0]);
  node.setResult(2, running[1]);
  return fn::batchNorm(x, used[0], used[1], node.input("scale"), node.input("bias"),
                       node.number("epsilon"));
}

Result convertBatchNorm(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) { return batchNorm(node, x); });
}

Result convertDropout(Node& node) {
  const double rate = node.number("p");
  if (!(rate >= 0 && rate <= 1)) return node.refuse("its rate is {0}, not from 0 to 1", rate);
  if (failed(fn::checkFloat(node.input(), "its input"))) return failure();
  if (rate == 0) return node.input();
  const Tensor y = dropout(node.input(), rate);
  return node.text("mode") == "upscale_in_train" ? y : y * (1 - rate);
}

}  // namespace

OpRows layerOps() {
  return {
      {"addmm", "input x y", convertAddMatmul},
      {"batch_norm sync_batch_norm", "x mean variance scale? bias? -> out=Y mean_out variance_out",
       convertBatchNorm},
      {"dot", "x y", convertDot},
      {"dropout", "x seed? p?=dropout_prob ; mode=dropout_implementation", convertDropout},
      {"einsum", "x=Operands", [](Node& n) { return fn::einsum(n.text("equation"), n.list()); }},
      {"group_norm instance_norm", "x scale? bias?", convertGroupNorm},
      {"layer_norm", "x scale? bias?", convertLayerNorm},
      {"log_softmax", "x", [](Node& n) { return fn::logSoftmax(n.input(), n.integer("axis")); }},
      {"matmul matmul_v2 bmm mv", "x y=Vec ; transpose_x=trans_x transpose_y=trans_y",
       convertMatmul},
      {"softmax", "x", [](Node& n) { return fn::softmax(n.input(), n.integer("axis", -1)); }},
  };
}

}  // namespace meshwright::paddle_import
