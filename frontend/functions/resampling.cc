#include "frontend/functions/resampling.h"

#include <cmath>

#include "dialects/limits.h"

namespace meshwright::fn {
namespace {

double filterAt(double distance, const Resampling& options) {
  const double d = std::abs(distance) / options.spread;
  if (options.kind == Interpolation::Linear) return std::max(0.0, 1 - d);
  const double a = options.cubicSlope;
  if (d <= 1) return 1 + (d * d * (((a + 2) * d) - (a + 3)));
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// How many elements on each side of a position the filter covers.
double reachOf(const Resampling& options) {
  return std::ceil(options.spread * (options.kind == Interpolation::Linear ? 1 : 2));
}

Tensor picked(Tensor x, int64_t dim, ArrayRef<int64_t> indices) {
  const int64_t size = x.shape()[dim];
  const int64_t copies = std::ssize(indices) / size;
  const auto isCopy = [&](const auto& entry) {
    return std::cmp_equal(entry.value(), entry.index() / copies);
  };
  if (copies * size != std::ssize(indices) || copies == 0 ||
      !llvm::all_of(llvm::enumerate(indices), isCopy)) {
    return gather(x, x.builder().constant(x.builder().getI64TensorAttr(indices)), dim);
  }
  // Repeating is a view, and its gradient a plain sum.
  Shape wide(x.shape());
  wide.insert(wide.begin() + dim + 1, copies);
  Shape merged(x.shape());
  merged[dim] *= copies;
  return reshape(spread(x, wide, dim + 1), merged);
}

Tensor weightedAlong(Tensor x, int64_t dim, ArrayRef<double> weights) {
  Builder& builder = x.builder();
  const auto type = RankedTensorType::get({std::ssize(weights)}, builder.getF64Type());
  const Tensor listed = builder.constant(DenseElementsAttr::get(type, weights));
  return x * broadcast(convert(listed, x.elementType()), x.shape(), {dim});
}

}  // namespace

LogicalResult checkResampling(Tensor x, int64_t dim, double size, const Resampling& options) {
  constexpr double kWidestSpread = 256;
  if (options.spread > kWidestSpread) {
    return refuse(x, "antialiasing shrinks by up to {0:F0}, not by {1}", kWidestSpread,
                  options.spread);
  }
  const double taps = options.kind == Interpolation::Nearest ? 1 : 2 * reachOf(options);
  if (!(size >= 1 && size * taps <= limits::kMostResizeTaps)) {
    return refuse(x, "a size of {0:F0} with {1:F0} taps each is not within the limit of {2} taps",
                  size, taps, limits::kMostResizeTaps);
  }
  Shape shape(x.shape());
  shape[dim] = static_cast<int64_t>(size);
  return checkShape(x, shape);
}

Tensor resample(Tensor x, int64_t dim, ArrayRef<double> positions, const Resampling& options) {
  const auto last = static_cast<double>(x.shape()[dim] - 1);
  const auto inside = [&](double at) { return static_cast<int64_t>(std::clamp(at, 0.0, last)); };
  if (options.kind == Interpolation::Nearest) {
    return picked(x, dim, llvm::map_to_vector(positions, inside));
  }
  const auto reach = static_cast<int64_t>(reachOf(options));
  SmallVector<Shape> indices(2 * reach);
  SmallVector<SmallVector<double>> weights(2 * reach);
  for (const double position : positions) {
    double total = 0;
    for (const int64_t tap : llvm::seq(2 * reach)) {
      const double at = std::floor(position) + static_cast<double>(tap + 1 - reach);
      const bool isLeftOut = options.excludeOutside && (at < 0 || at > last);
      indices[tap].push_back(inside(at));
      total += weights[tap].emplace_back(isLeftOut ? 0 : filterAt(at - position, options));
    }
    for (SmallVector<double>& tap : weights) tap.back() /= total == 0 ? 1 : total;
  }
  Tensor result;
  for (auto [at, weight] : llvm::zip_equal(indices, weights)) {
    if (result && llvm::all_of(weight, [](double each) { return each == 0; })) continue;
    const Tensor term = weightedAlong(picked(x, dim, at), dim, weight);
    result = result ? result + term : term;
  }
  return result;
}

}  // namespace meshwright::fn
