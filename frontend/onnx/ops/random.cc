// Dropout and random tensors. They follow from the plan's seed, as in every other model.
#include "dialects/nn/random.h"

#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

/// Nodes with the same `seed` attribute share a stream.
std::string streamOf(const Node& node, const Twine& seed) {
  return node.has("seed") ? ("seed " + seed).str() : "";
}

Tensor standardNumbers(Node& node, Distribution distribution, RankedTensorType type) {
  const std::string seed = llvm::formatv("{0:E9}", node.number("seed", 0));
  return nn::random(node.builder(), distribution, type, streamOf(node, seed));
}

Result randomTensor(Node& node, Distribution distribution, ArrayRef<int64_t> shape, Type fallback) {
  if (failed(node.checkShape(shape))) return failure();
  MW_TRY(const Type element, node.has("dtype") ? node.elementType("dtype") : fallback);
  if (!isa<FloatType>(element)) return node.invalid("it draws floats, not {0}", element);
  const Tensor x = standardNumbers(node, distribution, RankedTensorType::get(shape, element));
  if (distribution == Distribution::Normal) {
    return (x * node.number("scale", 1)) + node.number("mean", 0);
  }
  const double low = node.number("low", 0);
  return (x * (node.number("high", 1) - low)) + low;
}

template <Distribution kDistribution>
Result convertRandom(Node& node) {
  return randomTensor(node, kDistribution, node.integers("shape"), node.builder().getF32Type());
}

template <Distribution kDistribution>
Result convertRandomLike(Node& node) {
  return randomTensor(node, kDistribution, node.input(0).shape(), node.input(0).elementType());
}

Result convertBernoulli(Node& node) {
  const Tensor chance = node.input(0);
  MW_TRY(const Type element, node.has("dtype") ? node.elementType("dtype") : chance.elementType());
  return convert(standardNumbers(node, Distribution::Uniform, chance.type()) < chance, element);
}

Result convertDropout(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t training, node.input(2) ? node.constantInteger(2) : 0);
  double ratio = 0;
  // PyTorch's attention drops weights whatever the mode, though its export does not say so.
  if (training != 0 || node.isFromTorch("scaled_dot_product_attention")) {
    MW_TRY(ratio, node.input(1) ? node.constantNumber(1) : 0.5);
  }
  if (std::isnan(ratio) || ratio < 0 || ratio > 1) {
    return node.fail(llvm::formatv("its ratio is {0}; give one from 0 to 1", ratio));
  }
  if (ratio == 0) {
    node.setOutput(1, node.builder().fill(x.shape(), node.builder().getBoolAttr(true)));
    return x;
  }
  const std::string stream = streamOf(node, Twine(node.integer("seed")));
  if (!node.wantsOutput(1)) return dropout(x, ratio, stream);
  const Tensor factors = dropout(x.filled(1), ratio, stream);
  const Tensor kept = factors > 0;
  node.setOutput(1, kept);
  return select(kept, x * factors, 0);
}

}  // namespace

Converters randomConverters() {
  return {
      {"Bernoulli", convertBernoulli},
      {"Dropout", convertDropout},
      {"RandomNormal", convertRandom<Distribution::Normal>},
      {"RandomNormalLike", convertRandomLike<Distribution::Normal>},
      {"RandomUniform", convertRandom<Distribution::Uniform>},
      {"RandomUniformLike", convertRandomLike<Distribution::Uniform>},
  };
}

}  // namespace meshwright::onnx_import
