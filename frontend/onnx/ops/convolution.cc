// Convolutions and pools.
#include "frontend/functions/convolution.h"

#include "frontend/functions/maths.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

using Padding = fn::WindowOptions::Padding;

int64_t spatialRank(Node& node) { return std::max<int64_t>(node.input(0).rank() - 2, 0); }

/// `kernel` has the sizes of the weight's last dimensions, or those of the attribute.
FailureOr<fn::WindowOptions> optionsOf(Node& node, ArrayRef<int64_t> kernel) {
  const int64_t rank = spatialRank(node);
  if (std::ssize(kernel) != rank ||
      (node.has("kernel_shape") && ArrayRef<int64_t>(node.integers("kernel_shape")) != kernel)) {
    return node.invalid("a kernel of {0} does not go with its attributes and an input of shape {1}",
                        listText(kernel), listText(node.input(0).shape()));
  }
  fn::WindowOptions options{node.integers("strides"), node.integers("dilations")};
  if (options.strides.empty()) options.strides = {1};
  MW_TRY(const StringRef mode,
         node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  if (mode == "SAME_UPPER") options.mode = Padding::SameUpper;
  if (mode == "SAME_LOWER") options.mode = Padding::SameLower;
  if (mode != "NOTSET" || !node.has("pads")) return options;
  const Shape pads = node.integers("pads");
  if (std::ssize(pads) != 2 * rank) {
    return node.invalid("its pads {0} are not two for each of {1} dimensions", listText(pads),
                        rank);
  }
  options.padding = Shape(ArrayRef(pads).take_front(rank));
  options.paddingAfter = Shape(ArrayRef(pads).take_back(rank));
  return options;
}

FailureOr<fn::WindowOptions> convolutionOptions(Node& node) {
  const Tensor weight = node.input(1);
  return optionsOf(node, weight.shape().drop_front(std::min<int64_t>(2, weight.rank())));
}

Result convertConv(Node& node) {
  MW_TRY(const fn::WindowOptions options, convolutionOptions(node));
  return fn::conv(node.input(0), node.input(1), node.input(2), options, node.integer("group", 1));
}

Result convertConvTranspose(Node& node) {
  MW_TRY(fn::WindowOptions options, convolutionOptions(node));
  const Shape sizes = node.integers("output_shape");
  if (!sizes.empty() && options.mode == Padding::Listed) options.mode = Padding::SameLower;
  return fn::convTranspose(node.input(0), node.input(1), node.input(2), options,
                           node.integer("group", 1), node.integers("output_padding"),
                           ArrayRef(sizes).take_back(spatialRank(node)));
}

/// The standard rounds up only where the padding is listed.
bool roundsUp(Node& node) {
  return node.flag("ceil_mode") && node.text("auto_pad", "NOTSET") == "NOTSET";
}

/// From positions within a channel to positions in the whole of `x`.
Tensor inWholeInput(Tensor indices, Tensor x, bool columnMajor) {
  const ArrayRef<int64_t> sizes = x.shape().drop_front(2);
  if (columnMajor) {
    Tensor rest = indices;
    indices = indices.filled(0);
    for (const int64_t size : llvm::reverse(sizes)) {
      const Tensor outer = rest / static_cast<double>(size);
      indices = ((indices - outer) * static_cast<double>(size)) + rest;
      rest = outer;
    }
  }
  const Shape byChannel{elementsIn(x.shape().take_front(2)),
                        elementsIn(indices.shape().drop_front(2))};
  const Tensor channel = reshape(x.builder().iota(byChannel, 0), indices.shape());
  return indices + (channel * static_cast<double>(elementsIn(sizes)));
}

Result convertMaxPool(Node& node) {
  const Tensor x = node.input(0);
  const Shape kernel = node.integers("kernel_shape");
  MW_TRY(const fn::WindowOptions options, optionsOf(node, kernel));
  if (node.wantsOutput(1)) {
    MW_TRY(const Tensor indices, fn::maxPoolIndices(x, kernel, options, roundsUp(node)));
    node.setOutput(1, inWholeInput(indices, x, node.flag("storage_order")));
  }
  return fn::maxPool(x, kernel, options, roundsUp(node));
}

Result convertAveragePool(Node& node) {
  const Shape kernel = node.integers("kernel_shape");
  MW_TRY(const fn::WindowOptions options, optionsOf(node, kernel));
  return fn::avgPool(node.input(0), kernel, options, roundsUp(node),
                     node.flag("count_include_pad"));
}

Result lpPoolOf(Node& node, ArrayRef<int64_t> kernel) {
  MW_TRY(const fn::WindowOptions options, optionsOf(node, kernel));
  const auto power = static_cast<double>(node.integer("p", 2));
  if (power < 1) return node.invalid("its p is {0}, which is below 1", node.integer("p"));
  const Tensor magnitudes = apply<AbsOp>(node.input(0));
  MW_TRY(const Tensor total, fn::avgPool(fn::power(magnitudes, magnitudes.filled(power)), kernel,
                                         options, roundsUp(node),
                                         /*countIncludePad=*/true, /*divisor=*/1));
  return fn::rootOfPowers(total, power);
}

Result convertLpPool(Node& node) { return lpPoolOf(node, node.integers("kernel_shape")); }

Result convertGlobalLpPool(Node& node) {
  return lpPoolOf(node, node.input(0).shape().take_back(spatialRank(node)));
}

Result convertGlobalAveragePool(Node& node) {
  return fn::adaptiveAvgPool(node.input(0), Shape(spatialRank(node), 1));
}

Result convertGlobalMaxPool(Node& node) {
  return fn::adaptiveMaxPool(node.input(0), Shape(spatialRank(node), 1));
}

}  // namespace

Converters convolutionConverters() {
  return {
      {"AveragePool", convertAveragePool},
      {"CausalConvWithState", Node::expandDefinition},
      {"Conv", convertConv},
      {"ConvTranspose", convertConvTranspose},
      {"GlobalAveragePool", convertGlobalAveragePool},
      {"GlobalLpPool", convertGlobalLpPool},
      {"GlobalMaxPool", convertGlobalMaxPool},
      {"LpPool", convertLpPool},
      {"MaxPool", convertMaxPool},
  };
}

}  // namespace meshwright::onnx_import
