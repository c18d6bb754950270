// Normalizations, each with its scale and shift.
#include "frontend/functions/normalization.h"
#include "frontend/functions/reductions.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

double epsilonOf(Node& node) { return node.number("epsilon", 1e-5); }

Result convertLayerNormalization(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.axis(-1));
  if (node.wantsOutput(1) || node.wantsOutput(2)) {
    const Shape dims = range(dim, x.rank());
    const Tensor average = mean(x, dims);
    const Tensor centered = x - spread(average, x.shape(), dims);
    const Tensor variance = mean(centered * centered, dims);
    const Tensor inverse = apply<RsqrtOp>(variance + epsilonOf(node));
    for (auto [i, statistic] : {std::pair(1, average), std::pair(2, inverse)}) {
      node.setOutput(i, convert(reshape(statistic, withUnitDims(x.shape(), dims)),
                                node.builder().getF32Type()));
    }
  }
  return fn::layerNorm(x, dim, node.input(1), node.input(2), epsilonOf(node));
}

Result convertRmsNormalization(Node& node) {
  return fn::rmsNorm(node.input(0), node.integer("axis", -1), node.input(1), epsilonOf(node));
}

Result convertGroupNormalization(Node& node) {
  return fn::groupNorm(node.input(0), node.integer("num_groups"), node.input(1), node.input(2),
                       epsilonOf(node));
}

Result convertInstanceNormalization(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t channels, fn::dimOf(x, 1));
  return fn::groupNorm(x, x.shape()[channels], node.input(1), node.input(2), epsilonOf(node));
}

// ONNX's own definition has a float32 constant, and so fails on float64.
Result convertMeanVarianceNormalization(Node& node) {
  const Tensor x = node.input(0);
  const fn::Over over{.axes = node.has("axes") ? node.integers("axes") : Shape{0, 2, 3},
                      .keepDims = true};
  MW_TRY(const Tensor average, fn::reduction("mean", x, over));
  MW_TRY(const Tensor deviation, fn::standardDeviation(x, over, /*correction=*/0));
  const Tensor centered = x - broadcastTo(average, x.shape());
  return centered / broadcastTo(deviation + 1e-9, x.shape());
}

Result convertBatchNormalization(Node& node) {
  // PyTorch writes training_mode = 0 in either mode.
  if (node.flag("training_mode") || node.outputCount() > 1 ||
      node.torchArgument("_native_batch_norm_legit_functional", 5) == "True") {
    return node.fail(
        "batch norm in training mode is not supported; call model.eval() before "
        "exporting, to train with its statistics fixed");
  }
  // With track_running_stats=False, earlier nodes compute the statistics from the batch.
  const bool ofBatch = node.torchArgument("_native_batch_norm_legit", 3) == "True";
  const Tensor average = ofBatch ? node.input(3) : apply<StopGradientOp>(node.input(3));
  const Tensor variance = ofBatch ? node.input(4) : apply<StopGradientOp>(node.input(4));
  return fn::batchNorm(node.input(0), average, variance, node.input(1), node.input(2),
                       epsilonOf(node));
}

}  // namespace

Converters normalizationConverters() {
  return {
      {"BatchNormalization", convertBatchNormalization},
      {"GroupNormalization", convertGroupNormalization},
      {"InstanceNormalization", convertInstanceNormalization},
      {"LayerNormalization", convertLayerNormalization},
      {"MeanVarianceNormalization", convertMeanVarianceNormalization},
      {"RMSNormalization", convertRmsNormalization},
  };
}

}  // namespace meshwright::onnx_import
