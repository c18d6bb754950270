// Convolutions, pools and interpolation.
#include "frontend/functions/convolution.h"
#include "frontend/functions/resampling.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

/// `paddings` has a margin for each of `rank` dimensions, or one before and one after each.
fn::WindowOptions windowOptionsOf(Node& node, int64_t rank) {
  fn::WindowOptions options{node.integers("strides"), node.integers("dilations")};
  const std::string algorithm = node.text("padding_algorithm");
  const Shape margins = node.integers("paddings");
  if (algorithm == "SAME") {
    options.mode = fn::WindowOptions::Padding::SameUpper;
    options.dilations.clear();  // As in Paddle.
  } else if (algorithm != "VALID" && std::ssize(margins) != 2 * rank) {
    options.padding = margins;
  } else if (algorithm != "VALID") {
    for (auto [i, margin] : llvm::enumerate(margins)) {
      (i % 2 == 0 ? options.padding : options.paddingAfter).push_back(margin);
    }
  }
  return options;
}

Result convertConvolution(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) {
    return fn::conv(x, node.input("filter"), {}, windowOptionsOf(node, x.rank() - 2),
                    node.integer("groups", 1));
  });
}

Result convertTransposedConvolution(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) -> Result {
    const fn::WindowOptions options = windowOptionsOf(node, x.rank() - 2);
    if (options.mode != fn::WindowOptions::Padding::Listed) {
      return node.refuse(R"(padding="SAME" is not supported; give the padding as numbers)");
    }
    const auto padded = [&](ArrayRef<int64_t> extra) {
      return fn::convTranspose(x, node.input("filter"), {}, options, node.integer("groups", 1),
                               extra);
    };
    Shape extra = node.integers("output_size");
    if (extra.empty()) return padded(node.integers("output_padding"));
    MW_TRY(const Tensor least, padded({}));
    for (auto [size, own] : llvm::zip(extra, least.shape().drop_front(2))) {
      size = std::max<int64_t>(size, 0) - own;
    }
    return padded(extra);
  });
}

Result convertPool(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) -> Result {
    const bool isMax = node.text("pooling_type", "max") == "max";
    const bool isGlobal = node.flag("global_pooling");
    const Shape kernel = isGlobal ? Shape(x.rank() - 2, 1) : node.integers("kernel_size");
    if (kernel.empty()) return node.refuse("it lacks the size of its window");
    if (isGlobal || node.flag("adaptive")) {
      return isMax ? fn::adaptiveMaxPool(x, kernel) : fn::adaptiveAvgPool(x, kernel);
    }
    const fn::WindowOptions options = windowOptionsOf(node, x.rank() - 2);
    if (isMax) return fn::maxPool(x, kernel, options, node.flag("ceil_mode"));
    return fn::avgPool(x, kernel, options, node.flag("ceil_mode"), !node.flag("exclusive", true));
  });
}

/// Where each of `to` elements lies among `from`. Paddle computes these in float32.
SmallVector<double> sourcePositions(Node& node, bool isNearest, int64_t from, int64_t to,
                                    double scale) {
  const bool alignsCorners = node.flag("align_corners");
  float ratio = 0;
  if (to > 1 && alignsCorners) {
    ratio = static_cast<float>(from - 1) / static_cast<float>(to - 1);
  } else if (to > 1) {
    ratio = scale > 0 ? static_cast<float>(1 / scale)
                      : static_cast<float>(from) / static_cast<float>(to);
  }
  const float center = !isNearest && !alignsCorners && node.integer("align_mode") == 0 ? 0.5F : 0;
  return llvm::map_to_vector(range(0, to), [&](int64_t i) {
    double position = (ratio * (static_cast<float>(i) + center)) - center;
    if (isNearest) position = std::floor(position + (alignsCorners ? 0.5 : 0));
    return std::clamp(position, 0.0, static_cast<double>(from - 1));
  });
}

template <fn::Interpolation kKind>
Result convertInterpolation(Node& node) {
  return withChannelsFirst(node, node.input(), [&](Tensor x) -> Result {
    if (x.rank() != 4 || elementsIn(x) == 0 || !fn::isFloat(x)) {
      return node.refuse("it needs images of floats, not {0}", x.type());
    }
    Shape sizes = node.integers(node.has("sizes") ? "sizes" : "out_size");
    const SmallVector<double> scales =
        sizes.empty() ? node.numbers("scale") : SmallVector<double>();
    if (sizes.size() != 2) sizes = {node.integer("out_h", -1), node.integer("out_w", -1)};
    for (const int64_t dim : {2, 3}) {
      const int64_t from = x.shape()[dim];
      const double scale = scales.empty() ? 0 : dim == 2 ? scales.front() : scales.back();
      const double to = scale > 0 ? static_cast<float>(from) * static_cast<float>(scale)
                                  : static_cast<double>(sizes[dim - 2]);
      if (failed(fn::checkResampling(x, dim, to, {.kind = kKind}))) return failure();
      const bool isNearest = kKind == fn::Interpolation::Nearest;
      x = fn::resample(x, dim,
                       sourcePositions(node, isNearest, from, static_cast<int64_t>(to), scale),
                       {.kind = kKind});
    }
    return x;
  });
}

}  // namespace

OpRows windowOps() {
  constexpr StringLiteral kResizing = "x out_size? sizes?=Size scale?";
  return {
      {"bilinear_interp bilinear_interp_v2", kResizing,
       convertInterpolation<fn::Interpolation::Linear>},
      {"conv2d conv3d depthwise_conv2d", "x=Input filter", convertConvolution},
      {"conv2d_transpose conv3d_transpose depthwise_conv2d_transpose",
       "x=Input filter output_size?", convertTransposedConvolution},
      {"nearest_interp nearest_interp_v2", kResizing,
       convertInterpolation<fn::Interpolation::Nearest>},
      {"pool2d pool3d max_pool2d_with_index max_pool3d_with_index", "x kernel_size?=ksize",
       convertPool},
  };
}

}  // namespace meshwright::paddle_import
