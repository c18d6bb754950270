// Normalizations, each with its scale and shift.
#include "frontend/functions/normalization.h"
#include "frontend/functions/reductions.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

constexpr int64_t kWidestLrn = 1024;
constexpr StringLiteral kTrainingCall = "_native_batch_norm_legit_functional";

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

void warnOfIdleStatistics(Node& node) {
  emitWarning(node.builder().getLoc())
      << "the export drops the update of this norm's running statistics, so a later evaluation "
      << "would use stale ones; give an instance norm track_running_stats=False";
}

Result convertInstanceNormalization(Node& node) {
  if (node.torchArgument("instance_norm", 3).starts_with("%")) warnOfIdleStatistics(node);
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

bool isBuffer(Tensor x) { return x.value().getDefiningOp<BufferOp>() != nullptr; }

// ONNX gives the new statistics as outputs that nothing reads. Where the old ones are stored, they
// are updated.
Result trainBatchNorm(Node& node) {
  const bool areStored = isBuffer(node.input(3)) && isBuffer(node.input(4));
  if (!areStored && node.isFromTorch(kTrainingCall)) warnOfIdleStatistics(node);
  fn::RunningStatistics running{.mean = node.latest(node.input(3)),
                                .variance = node.latest(node.input(4)),
                                .kept = node.number("momentum", 0.9),
                                .isUnbiased = node.isInTorchExport(),
                                .servesEvaluation = areStored};
  if (const auto momentum = node.torchNumber(kTrainingCall, 6)) running.kept = 1 - *momentum;
  MW_TRY(const Tensor y, fn::trainingBatchNorm(node.input(0), running, node.input(1), node.input(2),
                                               epsilonOf(node)));
  for (auto [i, next] : {std::pair(1, running.mean), std::pair(2, running.variance)}) {
    node.setOutput(i, next);
    if (areStored) node.update(node.input(i + 2), next);
  }
  return y;
}

Result convertBatchNormalization(Node& node) {
  // PyTorch writes training_mode = 0 in either mode.
  if (node.flag("training_mode") || node.wantsOutput(1) || node.wantsOutput(2) ||
      node.torchArgument(kTrainingCall, 5) == "True") {
    return trainBatchNorm(node);
  }
  // With track_running_stats=False, earlier nodes compute the statistics from the batch.
  const bool ofBatch = node.torchArgument("_native_batch_norm_legit", 3) == "True";
  const Tensor average = ofBatch ? node.input(3) : apply<StopGradientOp>(node.input(3));
  const Tensor variance = ofBatch ? node.input(4) : apply<StopGradientOp>(node.input(4));
  return fn::batchNorm(node.input(0), average, variance, node.input(1), node.input(2),
                       epsilonOf(node));
}

Result convertLrn(Node& node) {
  const Tensor x = node.input(0);
  const int64_t size = node.integer("size");
  MW_TRY(const int64_t dim, fn::dimOf(x, 1));
  const int64_t channels = x.shape()[dim];
  if (size < 1 || size > kWidestLrn) return node.invalid("its size is {0}", size);
  MW_TRY(const Tensor squares,
         fn::padMargins(x * x, {{dim, (size - 1) / 2, size / 2}}, fn::PadMode::Constant));
  Tensor total = sliceDim(squares, dim, 0, channels);
  for (int64_t i = 1; i < size; ++i) total = total + sliceDim(squares, dim, i, channels);
  const double alpha = node.number("alpha", 1e-4) / static_cast<double>(size);
  const Tensor base = (total * alpha) + node.number("bias", 1);
  return x * apply<PowOp>(base, x.filled(-node.number("beta", 0.75)));
}

}  // namespace

Converters normalizationConverters() {
  return {
      {"BatchNormalization", convertBatchNormalization},
      {"GroupNormalization", convertGroupNormalization},
      {"InstanceNormalization", convertInstanceNormalization},
      {"LRN", convertLrn},
      {"LayerNormalization", convertLayerNormalization},
      {"MeanVarianceNormalization", convertMeanVarianceNormalization},
      {"RMSNormalization", convertRmsNormalization},
  };
}

}  // namespace meshwright::onnx_import
