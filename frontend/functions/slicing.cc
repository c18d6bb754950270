// The functions of shapes.h that cut, join and pad.
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/shapes.h"

namespace meshwright::fn {
namespace {

/// The first index and the number of indices of `window`, within `size`.
std::pair<int64_t, int64_t> extentOf(const Window& window, int64_t size) {
  const int64_t lowest = window.step > 0 ? 0 : -1;
  const auto clipped = [&](int64_t bound) {
    return std::clamp(bound < 0 ? bound + size : bound, lowest, size + lowest);
  };
  const int64_t start = clipped(window.start);
  const int64_t count = llvm::divideCeilSigned(clipped(window.end) - start, window.step);
  if (count <= 0) return {0, 0};
  return {start, count};
}

/// The `count` elements that `mode` puts before or after `x` along `dim`.
Result margin(Tensor x, PadMode mode, Tensor value, int64_t dim, int64_t count, bool before) {
  const int64_t size = x.shape()[dim];
  Shape shape(x.shape());
  shape[dim] = count;
  if (mode == PadMode::Constant) return broadcastTo(value, shape);
  if (mode == PadMode::Replicate && size > 0) {
    return broadcastTo(sliceDim(x, dim, before ? 0 : size - 1, 1), shape);
  }
  if (mode == PadMode::Circular && count <= size) {
    return sliceDim(x, dim, before ? size - count : 0, count);
  }
  if (mode == PadMode::Reflect && count < size) {
    return sliceDim(x, dim, before ? count : size - 2, count, -1);
  }
  return refuse(x, "a dimension of size {0} is too short to fill a margin of {1} from it", size,
                count);
}

Result padOne(Tensor x, const Margins& margins, PadMode mode, Tensor value) {
  MW_TRY(const int64_t dim, dimOf(x, margins.axis));
  const int64_t before = margins.before;
  const int64_t after = margins.after;
  if (!llvm::isInt<32>(before) || !llvm::isInt<32>(after) ||
      x.shape()[dim] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0) {
    return refuse(x, "the margins {0} do not fit dimension {1} of {2}", listText({before, after}),
                  dim, listText(x.shape()));
  }
  Shape shape(x.shape());
  shape[dim] += before + after;
  if (failed(checkShape(x, shape))) return failure();
  const int64_t cut = std::max<int64_t>(0, -before);
  x = sliceDim(x, dim, cut, x.shape()[dim] - cut + std::min<int64_t>(after, 0));
  if (mode == PadMode::Constant && !value) {
    Shape starts(x.rank(), 0);
    starts[dim] = before + cut;
    return pad(x, shape, starts, Shape(x.rank(), 1));
  }
  Tensors pieces{x};
  for (auto [count, isBefore] : {std::pair(before, true), std::pair(after, false)}) {
    if (count <= 0) continue;
    MW_TRY(const Tensor piece, margin(x, mode, value, dim, count, isBefore));
    pieces.insert(isBefore ? pieces.begin() : pieces.end(), piece);
  }
  return concat(pieces, dim);
}

}  // namespace

Result sliceWindows(Tensor x, ArrayRef<Window> windows) {
  MW_TRY(const Shape dims,
         dimsOf(x, llvm::map_to_vector(windows, [](const Window& window) { return window.axis; })));
  Shape shape(x.shape());
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  for (auto [dim, window] : llvm::zip_equal(dims, windows)) {
    if (window.step == 0) return refuse(x, "a slice's step cannot be 0");
    std::tie(starts[dim], shape[dim]) = extentOf(window, shape[dim]);
    if (shape[dim] > 1) steps[dim] = window.step;
  }
  return slice(x, shape, starts, steps);
}

Result concatenate(ArrayRef<Tensor> pieces, int64_t axis) {
  const Tensor first = pieces[0];
  MW_TRY(const int64_t dim, dimOf(first, axis));
  for (Tensor piece : pieces) {
    if (piece.rank() != first.rank() ||
        withUnitDims(piece.shape(), dim) != withUnitDims(first.shape(), dim)) {
      return refuse(first, "cannot join {0} and {1} along axis {2}", listText(first.shape()),
                    listText(piece.shape()), axis);
    }
  }
  return concat(promoteTogether(pieces), dim);
}

Result stack(ArrayRef<Tensor> pieces, int64_t axis) {
  Tensors layers;
  for (Tensor piece : pieces) {
    if (piece.shape() != pieces[0].shape()) {
      return refuse(piece, "cannot stack {0} on {1}", listText(piece.shape()),
                    listText(pieces[0].shape()));
    }
    MW_TRY(layers.emplace_back(), unsqueeze(piece, axis));
  }
  return concatenate(layers, axis);
}

FailureOr<Tensors> split(Tensor x, ArrayRef<int64_t> sizes, int64_t axis) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  Tensors pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > x.shape()[dim] - start) break;
    pieces.push_back(sliceDim(x, dim, start, size));
    start += size;
  }
  if (pieces.size() == sizes.size() && start == x.shape()[dim]) return pieces;
  return refuse(x, "cannot cut dimension {0} of {1} into {2}", dim, listText(x.shape()),
                listText(sizes));
}

Result padMargins(Tensor x, ArrayRef<Margins> margins, PadMode mode, Tensor value) {
  if (value && elementsIn(value) != 1) {
    return refuse(x, "the padding must be one number, but has shape {0}", listText(value.shape()));
  }
  value =
      !value || isFilledWith(value, 0) ? Tensor() : convert(reshape(value, {}), x.elementType());
  for (const Margins& each : margins) {
    MW_TRY(x, padOne(x, each, mode, value));
  }
  return x;
}

}  // namespace meshwright::fn
