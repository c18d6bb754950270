// Resize, a dimension at a time.
#include <cmath>

#include "dialects/limits.h"
#include "frontend/functions/resampling.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

struct Axis {
  int64_t dim;
  double from;
  double to = 0;
  double scale = 0;
};

bool isGiven(Tensor x) { return x && elementsIn(x) > 0; }

FailureOr<SmallVector<Axis>> axesOf(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape dims,
         node.dims(node.has("axes") ? node.integers("axes") : range(0, x.rank()), x.rank()));
  const bool bySize = isGiven(node.input(3));
  const Tensor given = node.input(bySize ? 3 : 2);
  if (!isGiven(given) || elementsIn(given) != std::ssize(dims)) {
    return node.invalid("it needs a scale or a size for each of {0} axes", dims.size());
  }
  MW_TRY(const SmallVector<double> numbers, node.constantNumbers(bySize ? 3 : 2));
  SmallVector<Axis> axes;
  for (auto [dim, number] : llvm::zip_equal(dims, numbers)) {
    const auto from = static_cast<double>(x.shape()[dim]);
    axes.push_back(bySize ? Axis{dim, from, number, number / from}
                          : Axis{dim, from, std::floor(from * number), number});
  }
  MW_TRY(const StringRef policy,
         node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
  const auto [least, most] = std::ranges::minmax(axes, {}, &Axis::scale);
  for (Axis& axis : axes) {
    if (bySize && policy != "stretch") {
      axis.scale = policy == "not_larger" ? least.scale : most.scale;
      axis.to = std::floor((axis.from * axis.scale) + 0.5);
    }
    if (axis.scale == 1 || (axis.from > 0 && axis.to >= 1)) continue;
    return node.invalid("it cannot resize a dimension of {0} to {1}", axis.from, axis.to);
  }
  return axes;
}

/// Where element `i` of the result lies in the input.
double positionOf(double i, const Axis& axis, StringRef mode) {
  const double exact = axis.from * axis.scale;
  if (mode == "asymmetric") return i / axis.scale;
  if (mode == "align_corners") return exact == 1 ? 0 : i * (axis.from - 1) / (exact - 1);
  if (mode == "pytorch_half_pixel" && axis.to == 1) return 0;
  const double shift = mode == "half_pixel_symmetric" ? axis.from / 2 * (1 - (axis.to / exact)) : 0;
  return shift + ((i + 0.5) / axis.scale) - 0.5;
}

// A position that is whole must not fall to its neighbour through the scale's rounding.
double rounded(double position, StringRef mode) {
  constexpr double kSlack = 1e-9;
  if (mode == "floor") return std::floor(position + kSlack);
  if (mode == "ceil") return std::ceil(position - kSlack);
  return mode == "round_prefer_ceil" ? std::floor(position + 0.5 + kSlack)
                                     : std::ceil(position - 0.5 - kSlack);
}

Result convertResize(Node& node) {
  MW_TRY(const StringRef kind, node.choice("mode", {"nearest", "linear", "cubic"}));
  MW_TRY(const StringRef mode, node.choice("coordinate_transformation_mode",
                                           {"half_pixel", "half_pixel_symmetric",
                                            "pytorch_half_pixel", "align_corners", "asymmetric"}));
  MW_TRY(const StringRef rounding,
         node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  MW_TRY(SmallVector<Axis> axes, axesOf(node));
  Tensor x = node.input(0);
  fn::Resampling options{.cubicSlope = node.number("cubic_coeff_a", -0.75),
                         .excludeOutside = node.flag("exclude_outside")};
  if (kind != "nearest") {
    if (failed(fn::checkFloat(x, "what is interpolated"))) return failure();
    options.kind = kind == "linear" ? fn::Interpolation::Linear : fn::Interpolation::Cubic;
  }
  // PyTorch's filter stops at the border, though its export does not say so.
  const bool smoothsAsTorch =
      node.isFromTorch("_upsample_bilinear2d_aa") || node.isFromTorch("_upsample_bicubic2d_aa");
  if (smoothsAsTorch) std::tie(options.excludeOutside, options.cubicSlope) = std::pair(true, -0.5);
  for (Axis& axis : axes) {
    if (axis.scale == 1) continue;
    const bool smooths = smoothsAsTorch || node.flag("antialias");
    options.spread = smooths ? std::max(1.0, 1 / axis.scale) : 1;
    if (failed(fn::checkResampling(x, axis.dim, axis.to, options))) return failure();
    SmallVector<double> positions;
    for (const int64_t i : llvm::seq(static_cast<int64_t>(axis.to))) {
      const double position = positionOf(static_cast<double>(i), axis, mode);
      positions.push_back(kind == "nearest" ? rounded(position, rounding) : position);
    }
    x = fn::resample(x, axis.dim, positions, options);
  }
  return x;
}

}  // namespace

Converters resizeConverters() {
  return {{"AffineGrid", Node::expandDefinition}, {"Resize", convertResize}};
}

}  // namespace meshwright::onnx_import
