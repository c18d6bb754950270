// Operators that cut, join and pad tensors at positions known while importing.
#include "frontend/onnx/ops/slicing.h"

#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

/// The first index and the number of indices of Python's `start:end:step`, within `size`.
std::pair<int64_t, int64_t> window(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (size == 0) return {0, 0};
  const int64_t highest = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, highest);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, highest);
  return {start, std::max<int64_t>(0, llvm::divideCeilSigned(end - start, step))};
}

Result convertSlice(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape starts, node.constantIntegers(1));
  MW_TRY(const Shape ends, node.constantIntegers(2));
  MW_TRY(const Shape axes, node.list(3, "axes", range(0, std::ssize(starts))));
  MW_TRY(const Shape steps, node.list(4, "steps", Shape(starts.size(), 1)));
  MW_TRY(const Shape dims, node.dims(axes, x.rank()));
  if (!llvm::all_equal({starts.size(), ends.size(), dims.size(), steps.size()}) ||
      llvm::is_contained(steps, 0)) {
    return node.invalid("it cannot slice the axes {0} from {1} to {2} by {3}", listText(axes),
                        listText(starts), listText(ends), listText(steps));
  }
  Shape shape(x.shape());
  Shape firsts(x.rank(), 0);
  Shape strides(x.rank(), 1);
  for (auto [dim, start, end, step] : llvm::zip_equal(dims, starts, ends, steps)) {
    std::tie(firsts[dim], shape[dim]) = window(start, end, step, shape[dim]);
    if (shape[dim] > 1) strides[dim] = step;
  }
  return slice(x, shape, firsts, strides);
}

// The pieces' number gets a dimension of its own, so that their width stays a factor: the heads
// of a fused q/k/v projection can then be sharded.
SmallVector<Tensor> cutEvenly(Tensor x, int64_t dim, int64_t count) {
  Shape shape(x.shape());
  shape[dim] /= count;
  Shape stacked = shape;
  stacked.insert(stacked.begin() + dim, count);
  const Tensor stack = reshape(x, stacked);
  return llvm::map_to_vector(range(0, count),
                             [&](int64_t i) { return reshape(sliceDim(stack, dim, i, 1), shape); });
}

Result convertConcat(Node& node) { return joinPieces(node, node.inputs(), node.integer("axis")); }

Result convertSplit(Node& node) {
  MW_TRY(const int64_t dim, node.axis(0));
  const int64_t size = node.input(0).shape()[dim];
  const int64_t count = node.outputCount();
  const int64_t most = llvm::divideCeilSigned(size, count);
  Shape even;
  for (int64_t i = 0; i < count; ++i) even.push_back(std::clamp<int64_t>(size - i * most, 0, most));
  MW_TRY(const Shape sizes, node.list(1, "split", even));
  if (const int64_t wanted = node.integer("num_outputs", std::ssize(sizes));
      wanted != count || std::ssize(sizes) != count) {
    return node.invalid("it makes {0} pieces for {1} outputs", wanted, count);
  }
  MW_TRY(const auto pieces, cutIntoPieces(node, node.input(0), dim, sizes));
  for (auto [i, piece] : llvm::enumerate(pieces)) node.setOutput(static_cast<int>(i), piece);
  return Tensor();
}

/// The `count` elements that `mode` puts before or after `x` along `dim`.
Result margin(Node& node, StringRef mode, Tensor x, int64_t dim, int64_t count, bool before) {
  const int64_t size = x.shape()[dim];
  Shape shape(x.shape());
  shape[dim] = count;
  if (mode == "constant") return broadcastTo(reshape(node.input(2), {}), shape);
  if (mode == "edge" && size > 0) {
    return broadcastTo(sliceDim(x, dim, before ? 0 : size - 1, 1), shape);
  }
  if (mode == "wrap" && count <= size) return sliceDim(x, dim, before ? size - count : 0, count);
  if (mode == "reflect" && count < size) {
    return sliceDim(x, dim, before ? count : size - 2, count, -1);
  }
  return node.fail(
      llvm::formatv("padding a dimension of size {0} by {1} in mode '{2}' is not "
                    "supported; pad by less than the size",
                    size, count, mode));
}

Result convertPad(Node& node) {
  Tensor x = node.input(0);
  MW_TRY(const StringRef mode, node.choice("mode", {"constant", "edge", "reflect", "wrap"}));
  MW_TRY(const Shape pads, node.constantIntegers(1));
  MW_TRY(const Shape axes, node.list(3, "axes", range(0, x.rank())));
  MW_TRY(const Shape dims, node.dims(axes, x.rank()));
  const Tensor value = node.input(2);
  if (value && elementsIn(value) != 1) {
    return node.invalid("its value must be one number, but has shape {0}", listText(value.shape()));
  }
  const auto misfit = [&] {
    return node.invalid("the pads {0} do not fit the axes {1} of {2}", listText(pads),
                        listText(axes), listText(node.input(0).shape()));
  };
  if (pads.size() != 2 * dims.size() || !llvm::all_of(pads, llvm::isInt<32>)) return misfit();
  for (auto [dim, before, after] : llvm::zip(dims, pads, ArrayRef(pads).drop_front(dims.size()))) {
    const int64_t cutBefore = std::max<int64_t>(0, -before);
    const int64_t kept = x.shape()[dim] - cutBefore - std::max<int64_t>(0, -after);
    if (kept < 0) return misfit();
    Shape shape(x.shape());
    shape[dim] += before + after;
    if (failed(node.checkShape(shape))) return failure();
    x = sliceDim(x, dim, cutBefore, kept);
    if (mode == "constant" && (!value || isFilledWith(value, 0))) {
      Shape starts(x.rank(), 0);
      starts[dim] = before + cutBefore;
      x = pad(x, shape, starts, Shape(x.rank(), 1));
      continue;
    }
    SmallVector<Tensor> pieces{x};
    for (auto [count, isBefore] : {std::pair(before, true), std::pair(after, false)}) {
      if (count <= 0) continue;
      MW_TRY(const Tensor piece, margin(node, mode, x, dim, count, isBefore));
      pieces.insert(isBefore ? pieces.begin() : pieces.end(), piece);
    }
    x = concat(pieces, dim);
  }
  return x;
}

}  // namespace

Result joinPieces(Node& node, ArrayRef<Tensor> pieces, int64_t axis) {
  const Tensor first = pieces[0];
  MW_TRY(const int64_t dim, node.dim(axis, first.rank()));
  for (Tensor piece : pieces) {
    if (piece.rank() != first.rank() ||
        withUnitDims(piece.shape(), dim) != withUnitDims(first.shape(), dim)) {
      return node.invalid("it cannot join {0} and {1} along axis {2}", listText(first.shape()),
                          listText(piece.shape()), axis);
    }
  }
  return concat(pieces, dim);
}

FailureOr<SmallVector<Tensor>> cutIntoPieces(Node& node, Tensor x, int64_t dim,
                                             ArrayRef<int64_t> sizes) {
  const auto count = std::ssize(sizes);
  if (count > 1 && llvm::all_equal(sizes) && x.shape()[dim] % count == 0 &&
      x.shape()[dim] / count == sizes[0]) {
    return cutEvenly(x, dim, count);
  }
  SmallVector<Tensor> pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    if (size < 0 || size > x.shape()[dim] - start) break;
    pieces.push_back(sliceDim(x, dim, start, size));
    start += size;
  }
  if (pieces.size() == sizes.size() && start == x.shape()[dim]) return pieces;
  return node.invalid("it cannot cut dimension {0} of {1} into {2}", dim, listText(x.shape()),
                      listText(sizes));
}

Converters slicingConverters() {
  return {
      {"Concat", convertConcat},
      {"Pad", convertPad},
      {"Slice", convertSlice},
      {"Split", convertSplit},
  };
}

}  // namespace meshwright::onnx_import
