// Normalizations, each with its scale and shift.
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

APFloat epsilonOf(Node& node) { return APFloat(node.number("epsilon", 1e-5)); }

/// Applies inputs 1 and 2, which broadcast against the last dimensions.
Result scaleAndShift(Node& node, Tensor normalized) {
  MW_TRY(const Tensor scale, node.stretch(node.input(1), normalized.shape()));
  const Tensor scaled = convert(normalized, scale.elementType()) * scale;
  if (!node.input(2)) return scaled;
  MW_TRY(const Tensor shift, node.stretch(node.input(2), scaled.shape()));
  return scaled + shift;
}

/// Fails unless the first input is [batch, channels, ...] and each other has a value per channel.
LogicalResult checkChannels(Node& node) {
  const ArrayRef<int64_t> shape = node.input(0).shape();
  for (int i = 1; node.input(i); ++i) {
    if (shape.size() >= 2 && node.input(i).shape() == shape.slice(1, 1)) continue;
    return node.invalid("its input {0}, of shape {1}, is not one value per channel of {2}", i,
                        listText(node.input(i).shape()), listText(shape));
  }
  return success();
}

Tensor overChannels(Tensor values, Tensor x) {
  return broadcast(convert(values, x.elementType()), x.shape(), {1});
}

Tensor scaleAndShiftChannels(Node& node, Tensor x) {
  const Tensor scaled = x * overChannels(node.input(1), x);
  return scaled + overChannels(node.input(2), x);
}

Result convertLayerNormalization(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.axis(-1));
  if (node.wantsOutput(1) || node.wantsOutput(2)) {
    const Shape dims = range(dim, x.rank());
    const Tensor average = mean(x, dims);
    const Tensor centered = x - spread(average, x.shape(), dims);
    const Tensor variance = mean(centered * centered, dims);
    const Tensor inverse = apply<RsqrtOp>(variance + epsilonOf(node).convertToDouble());
    for (auto [i, statistic] : {std::pair(1, average), std::pair(2, inverse)}) {
      node.setOutput(i, convert(reshape(statistic, withUnitDims(x.shape(), dims)),
                                node.builder().getF32Type()));
    }
  }
  return scaleAndShift(node, node.builder().make<LayerNormOp>(x.value(), dim, epsilonOf(node)));
}

Result convertRmsNormalization(Node& node) {
  MW_TRY(const int64_t dim, node.axis(-1));
  return scaleAndShift(node,
                       node.builder().make<RmsNormOp>(node.input(0).value(), dim, epsilonOf(node)));
}

/// Normalizes each sample's channels in `groups` equal runs.
Result normalizeGroups(Node& node, int64_t groups) {
  const Tensor x = node.input(0);
  if (groups <= 0 || x.shape()[1] % groups != 0) {
    return node.invalid("{0} channels do not make {1} groups", x.shape()[1], groups);
  }
  const Tensor grouped =
      reshape(x, {x.shape()[0], groups, elementsIn(x.shape().drop_front()) / groups});
  const Tensor normalized = node.builder().make<LayerNormOp>(grouped.value(), 2, epsilonOf(node));
  return scaleAndShiftChannels(node, reshape(normalized, x.shape()));
}

Result convertGroupNormalization(Node& node) {
  if (failed(checkChannels(node))) return failure();
  return normalizeGroups(node, node.integer("num_groups"));
}

Result convertInstanceNormalization(Node& node) {
  if (failed(checkChannels(node))) return failure();
  return normalizeGroups(node, node.input(0).shape()[1]);
}

Result convertBatchNormalization(Node& node) {
  // PyTorch writes training_mode = 0 in either mode.
  if (node.flag("training_mode") || node.outputCount() > 1 ||
      node.torchArgument("_native_batch_norm_legit_functional", 5) == "True") {
    return node.fail(
        "batch norm in training mode is not supported; call model.eval() before "
        "exporting, to train with its statistics fixed");
  }
  if (failed(checkChannels(node))) return failure();
  const Tensor x = node.input(0);
  // With track_running_stats=False, earlier nodes compute the statistics from the batch.
  const bool ofBatch = node.torchArgument("_native_batch_norm_legit", 3) == "True";
  const Tensor average = ofBatch ? node.input(3) : apply<StopGradientOp>(node.input(3));
  const Tensor variance = ofBatch ? node.input(4) : apply<StopGradientOp>(node.input(4));
  const Tensor inverse = apply<RsqrtOp>(variance + epsilonOf(node).convertToDouble());
  const Tensor centered = x - overChannels(average, x);
  return scaleAndShiftChannels(node, centered * overChannels(inverse, x));
}

}  // namespace

Converters normalizationConverters() {
  return {
      {"BatchNormalization", convertBatchNormalization},
      {"GroupNormalization", convertGroupNormalization},
      {"InstanceNormalization", convertInstanceNormalization},
      {"LayerNormalization", convertLayerNormalization},
      {"MeanVarianceNormalization", Node::expandDefinition},
      {"RMSNormalization", convertRmsNormalization},
  };
}

}  // namespace meshwright::onnx_import
