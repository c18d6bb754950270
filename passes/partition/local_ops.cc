#include "passes/partition/local_ops.h"

namespace meshwright {
namespace {

using nn::Tensor;

RankedTensorType resized(Tensor x, int64_t dim, int64_t length) {
  Shape shape(x.shape());
  shape[dim] = length;
  return x.type().clone(shape);
}

}  // namespace

Tensor rankConstant(nn::Builder& builder, ArrayRef<int64_t> values) {
  return builder.make<exec::RankConstantOp>(RankedTensorType::get({}, builder.getI64Type()),
                                            values);
}

Tensor flattened(Tensor x) { return reshape(x, {elementsIn(x.shape())}); }

Tensor sliceFrom(Tensor x, int64_t dim, ArrayRef<int64_t> starts, int64_t length) {
  if (length == x.shape()[dim]) return x;
  if (llvm::all_equal(starts)) return sliceDim(x, dim, starts[0], length);
  return x.builder().make<exec::DynamicSliceOp>(resized(x, dim, length), x.value(),
                                                rankConstant(x.builder(), starts).value(), dim);
}

Tensor padFrom(Tensor x, int64_t dim, ArrayRef<int64_t> starts, int64_t length, TypedAttr filler) {
  if (length == x.shape()[dim]) return x;
  nn::Builder& builder = x.builder();
  const Tensor start = rankConstant(builder, starts);
  const Tensor padded =
      builder.make<exec::DynamicPadOp>(resized(x, dim, length), x.value(), start.value(), dim);
  if (filler == builder.getZeroAttr(x.elementType())) return padded;
  const Tensor index = builder.iota(padded.shape(), dim) - broadcastTo(start, padded.shape());
  return select((index >= 0) & (index < static_cast<double>(x.shape()[dim])), padded,
                builder.fill(padded.shape(), filler));
}

Tensor joinGrid(ArrayRef<Tensor> boxes, ArrayRef<int64_t> grid) {
  SmallVector<Tensor> joined(boxes);
  for (int64_t dim = std::ssize(grid) - 1; dim >= 0; --dim) {
    if (grid[dim] == 1) continue;
    SmallVector<Tensor> rows;
    for (ArrayRef<Tensor> left = joined; !left.empty(); left = left.drop_front(grid[dim])) {
      rows.push_back(concat(left.take_front(grid[dim]), dim));
    }
    joined = std::move(rows);
  }
  return joined[0];
}

}  // namespace meshwright
