#include "passes/partition/local_ops.h"

namespace meshwright {
namespace {

using nn::Tensor;

RankedTensorType resized(Tensor x, int64_t dim, int64_t length) {
  Shape shape(x.shape());
  shape[dim] = length;
  return x.type().clone(shape);
}

/// Each series of equal blocks as [rows, blocks, elements in a block's row]. One transpose moves a
/// whole series, so the ops do not grow with the ranks.
SmallVector<Shape> seriesOf(ArrayRef<int64_t> shape, int64_t dim, ArrayRef<int64_t> blocks) {
  SmallVector<Shape> series;
  for (const int64_t block : blocks) {
    const int64_t width = block * elementsIn(shape.drop_front(dim + 1));
    if (width == 0) continue;
    if (series.empty() || series.back()[2] != width) {
      series.push_back({elementsIn(shape.take_front(dim)), 0, width});
    }
    ++series.back()[1];
  }
  return series;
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

Tensor packAlong(Tensor x, int64_t dim, ArrayRef<int64_t> blocks) {
  const Tensor rows =
      reshape(x, {elementsIn(x.shape().take_front(dim)), elementsIn(x.shape().drop_front(dim))});
  SmallVector<Tensor> parts;
  for (int64_t start = 0; const Shape& series : seriesOf(x.shape(), dim, blocks)) {
    const int64_t width = series[1] * series[2];
    parts.push_back(
        flattened(transpose(reshape(sliceDim(rows, 1, start, width), series), {1, 0, 2})));
    start += width;
  }
  return concat(parts, 0);
}

Tensor unpackAlong(Tensor packed, ArrayRef<int64_t> shape, int64_t dim, ArrayRef<int64_t> blocks) {
  SmallVector<Tensor> columns;
  for (int64_t start = 0; const Shape& series : seriesOf(shape, dim, blocks)) {
    const Tensor part =
        reshape(sliceDim(packed, 0, start, elementsIn(series)), {series[1], series[0], series[2]});
    columns.push_back(reshape(transpose(part, {1, 0, 2}), {series[0], series[1] * series[2]}));
    start += elementsIn(series);
  }
  return reshape(concat(columns, 1), shape);
}

Tensor joinAt(nn::Builder& builder, ArrayRef<Tensor> parts, ArrayRef<int64_t> positions,
              RankedTensorType type) {
  SmallVector<Value> pieces;
  int64_t end = 0;
  const auto padUntil = [&](int64_t position) {
    if (position > end) pieces.push_back(builder.fill(type.clone(position - end), 0));
  };
  for (auto [part, position] : llvm::zip_equal(parts, positions)) {
    if (elementsIn(part) == 0) continue;
    padUntil(position);
    pieces.push_back(part);
    end = position + elementsIn(part);
  }
  padUntil(type.getNumElements());
  return pieces.size() == 1 ? builder(pieces[0]) : builder.make<exec::JoinOp>(type, pieces);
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
