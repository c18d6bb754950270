#include "frontend/functions/indexing.h"

#include "frontend/functions/broadcasting.h"
#include "frontend/functions/shapes.h"
#include "passes/recognize/position.h"

namespace meshwright::fn {
namespace {

/// The gather as a view of `table`, if the indices step evenly along at most one dimension.
Tensor gatherAsView(Tensor table, Tensor indices, int64_t dim, int64_t batchDims) {
  const std::optional<Ramp> ramp = rampOf(indices);
  if (!ramp || elementsIn(indices) == 0) return {};
  Shape moving = range(0, indices.rank());
  llvm::erase_if(moving, [&](int64_t i) { return ramp->steps[i] == 0; });
  if (moving.size() > 1 || (!moving.empty() && moving[0] < batchDims)) return {};
  const int64_t count = moving.empty() ? 1 : indices.shape()[moving[0]];
  const int64_t step = moving.empty() ? 1 : ramp->steps[moving[0]];
  const int64_t last = ramp->constant + (count - 1) * step;
  if (std::min(ramp->constant, last) < 0 || std::max(ramp->constant, last) >= table.shape()[dim]) {
    return {};
  }
  Shape sparse(indices.rank(), 1);
  if (!moving.empty()) sparse[moving[0]] = count;
  return broadcastTo(reshape(sliceDim(table, dim, ramp->constant, count, step),
                             gatheredShape(table.shape(), sparse, dim, batchDims)),
                     gatheredShape(table.shape(), indices.shape(), dim, batchDims));
}

LogicalResult refuseEmpty(Tensor table) {
  return refuse(table, "cannot index a dimension of size 0 in {0}", listText(table.shape()));
}

LogicalResult checkLookUp(Tensor table, Tensor indices, int64_t dim, int64_t batchDims) {
  const Shape picked = gatheredShape(table.shape(), indices.shape(), dim, batchDims);
  if (failed(checkShape(table, picked))) return failure();
  if (table.shape()[dim] > 0 || elementsIn(picked) == 0) return success();
  return refuseEmpty(table);
}

Result lookUp(Tensor table, Tensor indices, int64_t dim, int64_t batchDims, bool wraps = true) {
  if (failed(checkLookUp(table, indices, dim, batchDims))) return failure();
  if (const Tensor view = gatherAsView(table, indices, dim, batchDims)) return view;
  return gather(table, wraps ? wrapped(indices, table.shape()[dim]) : indices, dim, batchDims);
}

/// `picked`, with each row's gradient divided by how often its index occurs in the batch.
Tensor withGradientByFrequency(Tensor picked, Tensor indices, int64_t size) {
  const Tensor ones = convert(indices.filled(1), picked.elementType());
  const Tensor counts = gather(scatterAdd(ones, indices, {size}, 0), indices, 0);
  const Tensor fixed = apply<StopGradientOp>(picked);
  const Tensor divisor = broadcast(counts, picked.shape(), range(0, indices.rank()));
  return fixed + (picked - fixed) / divisor;
}

Tensor corner(Tensor x, ArrayRef<int64_t> shape) {
  return slice(x, shape, Shape(x.rank(), 0), Shape(x.rank(), 1));
}

/// The part of `x` that elementwise `indices` along `dim` reach.
FailureOr<Shape> reachedShape(Tensor x, Tensor indices, int64_t dim) {
  Shape shape(indices.shape());
  if (indices.rank() == x.rank()) shape[dim] = x.shape()[dim];
  if (std::ranges::equal(shape, x.shape(), std::less_equal())) return shape;
  return refuse(x, "indices of shape {0} do not fit data of shape {1}", listText(indices.shape()),
                listText(x.shape()));
}

/// Several coordinates as one index into the data's merged dimensions.
struct FlatIndices {
  Tensor indices;
  int64_t batchDims;
  /// The data's shape, with the indexed dimensions merged into dimension `batchDims`.
  Shape merged;
};

/// Whether `coordinate` is each element's own index along `dim`, of which there are `size`.
bool countsAlong(Tensor coordinate, int64_t dim, int64_t size) {
  if (dim >= coordinate.rank() || coordinate.shape()[dim] != size) return false;
  Ramp counting{0, Shape(coordinate.rank(), 0)};
  counting.steps[dim] = size == 1 ? 0 : 1;
  return rampOf(coordinate) == counting;
}

FailureOr<FlatIndices> flatten(Tensor x, ArrayRef<Tensor> given, int64_t batchDims) {
  const ArrayRef<int64_t> data = x.shape();
  MW_TRY(Tensors coordinates, broadcastTogether(given));
  for (Tensor& coordinate : coordinates) {
    MW_TRY(coordinate, asIndices(coordinate));
  }
  if (given.empty() || batchDims < 0 || batchDims > coordinates[0].rank() ||
      batchDims + std::ssize(given) > x.rank() ||
      data.take_front(batchDims) != coordinates[0].shape().take_front(batchDims)) {
    return refuse(x, "{0} coordinates after {1} batch dimensions do not fit data of shape {2}",
                  given.size(), batchDims, listText(data));
  }
  while (coordinates.size() > 1 && countsAlong(coordinates[0], batchDims, data[batchDims])) {
    coordinates.erase(coordinates.begin());
    ++batchDims;
  }
  const ArrayRef<int64_t> sizes = data.slice(batchDims, coordinates.size());
  FlatIndices flat{coordinates[0], batchDims, Shape(data.take_front(batchDims))};
  flat.merged.push_back(elementsIn(sizes));
  llvm::append_range(flat.merged, data.drop_front(batchDims + sizes.size()));
  if (coordinates.size() == 1) return flat;
  flat.indices = flat.indices.filled(0);
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, sizes)) {
    const Tensor checked =
        x.builder().make<CheckIndexOp>(wrapped(coordinate, size).value(), size,
                                       llvm::formatv("a dimension of size {0}", size).str());
    flat.indices = flat.indices * static_cast<double>(size) + checked;
  }
  return flat;
}

/// Writes `updates` into `x`. `place` adds numbers of the updates' shape into zeros of `x`'s.
Tensor written(Tensor x, Tensor updates, Write write, function_ref<Tensor(Tensor)> place) {
  const Type counter = x.builder().getI64Type();
  updates = convert(updates, x.elementType());
  if (isBool(x)) updates = convert(updates, counter);
  if (write == Write::Add) {
    return convert(convert(x, updates.elementType()) + place(updates), x.elementType());
  }
  // An index may repeat, to write one value twice. The mean of the writes is then that value.
  const Tensor writes = place(x.builder().fill(updates.type().clone(counter), 1));
  const Tensor untouched = equal(writes, 0);
  const Tensor means =
      place(updates) / convert(select(untouched, 1, writes), updates.elementType());
  return select(untouched, x, convert(means, x.elementType()));
}

/// A scatter that multiplies or takes extremes, of `updates` in the shape that a gather gives.
Result combined(Tensor x, Tensor indices, int64_t dim, int64_t batchDims, Tensor updates,
                Write write) {
  const ArrayRef<int64_t> data = x.shape();
  const int64_t size = data[dim];
  const Shape pairs{elementsIn(data.take_front(batchDims)),
                    elementsIn(data.slice(batchDims, dim - batchDims)), size,
                    elementsIn(indices.shape().drop_front(batchDims)),
                    elementsIn(data.drop_front(dim + 1))};
  if (failed(checkShape(x, pairs))) return failure();
  const Reduction extreme = write == Write::Max ? Reduction::Max : Reduction::Min;
  const Reduction kind = write == Write::Multiply ? Reduction::Prod : extreme;
  const Type element = isBool(x) ? x.builder().getI64Type() : x.elementType();
  const auto over = [&](Tensor values, ArrayRef<int64_t> dims) {
    return broadcast(reshape(values, pick(pairs, dims)), pairs, dims);
  };
  const Tensor checked = x.builder().make<CheckIndexOp>(
      indices.value(), size, llvm::formatv("a dimension of size {0}", size).str());
  const Tensor hits = equal(over(checked, {0, 3}), x.builder().iota(pairs, 2));
  const Tensor offered = over(convert(updates, element), {0, 1, 3, 4});
  const Tensor terms = select(hits, offered, x.builder().fill(pairs, identityOf(kind, element)));
  // With `x` among the terms, all that tie for an extreme share its gradient equally.
  const Tensor own = reshape(convert(x, element), withUnitDims(pairs, {3}));
  return convert(reshape(reduce(kind, concat({own, terms}, 3), {3}), data), x.elementType());
}

bool isSum(Write write) { return write == Write::Add || write == Write::Overwrite; }

Result writeSlices(Tensor x, Tensor indices, int64_t dim, int64_t batchDims, Tensor updates,
                   Write write) {
  if (failed(checkLookUp(x, indices, dim, batchDims))) return failure();
  MW_TRY(updates, stretch(updates, gatheredShape(x.shape(), indices.shape(), dim, batchDims)));
  indices = wrapped(indices, x.shape()[dim]);
  if (!isSum(write)) return combined(x, indices, dim, batchDims, updates, write);
  return written(x, updates, write,
                 [&](Tensor all) { return scatterAdd(all, indices, x.shape(), dim, batchDims); });
}

}  // namespace

// Those out of range stay as they are, for the message.
Tensor wrapped(Tensor indices, int64_t size) {
  const auto bound = static_cast<double>(size);
  const Tensor negative = indices < 0;
  return select(negative & (indices >= -bound), indices + bound, indices);
}

Result indexSelect(Tensor x, int64_t axis, Tensor indices) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  MW_TRY(indices, asIndices(indices));
  return lookUp(x, indices, dim, 0);
}

Result gatherElements(Tensor x, int64_t axis, Tensor indices) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  MW_TRY(indices, asIndices(indices));
  MW_TRY(const Shape reached, reachedShape(x, indices, dim));
  const int64_t last = x.rank() - 1;
  const Tensor rows = moveDim(corner(x, reached), dim, last);
  MW_TRY(const Tensor picked, lookUp(rows, moveDim(indices, dim, last), last, last));
  return moveDim(picked, last, dim);
}

Result takeAlongDim(Tensor x, int64_t axis, Tensor indices) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  if (indices.rank() != x.rank()) return gatherElements(x, dim, indices);
  MW_TRY(Shape shape,
         commonShape(x, withUnitDims(x.shape(), dim), withUnitDims(indices.shape(), dim)));
  shape[dim] = x.shape()[dim];
  x = broadcastTo(x, shape);
  shape[dim] = indices.shape()[dim];
  return gatherElements(x, dim, broadcastTo(indices, shape));
}

Result gatherPoints(Tensor x, ArrayRef<Tensor> coordinates, int64_t batchDims) {
  MW_TRY(const FlatIndices flat, flatten(x, coordinates, batchDims));
  return lookUp(reshape(x, flat.merged), flat.indices, flat.batchDims, flat.batchDims);
}

Result embedding(Tensor table, Tensor indices, const EmbeddingOptions& options) {
  if (failed(dimOf(table, 0))) return failure();
  MW_TRY(indices, asIndices(indices));
  MW_TRY(Tensor picked, lookUp(table, indices, 0, 0, /*wraps=*/false));
  if (!isFloat(table)) return picked;
  const int64_t rows = table.shape()[0];
  if (options.scaleGradientByFrequency) picked = withGradientByFrequency(picked, indices, rows);
  if (!options.paddingIndex) return picked;
  const int64_t padding = *options.paddingIndex + (*options.paddingIndex < 0 ? rows : 0);
  if (padding < 0 || padding >= rows) {
    return refuse(table, "the padding index {0} is outside a table of {1} rows",
                  *options.paddingIndex, rows);
  }
  const Tensor isPadding = broadcast(equal(indices, static_cast<double>(padding)), picked.shape(),
                                     range(0, indices.rank()));
  return select(isPadding, apply<StopGradientOp>(picked), picked);
}

Result scatterElements(Tensor x, int64_t axis, Tensor indices, Tensor updates, Write write) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  MW_TRY(indices, asIndices(indices));
  MW_TRY(const Shape reached, reachedShape(x, indices, dim));
  if (updates.rank() == 0) updates = broadcastTo(updates, indices.shape());
  if (!std::ranges::equal(indices.shape(), updates.shape(), std::less_equal())) {
    return refuse(x, "the updates have shape {0}, but the indices need {1}",
                  listText(updates.shape()), listText(indices.shape()));
  }
  if (elementsIn(indices) == 0) return x;
  if (reached[dim] == 0) return refuseEmpty(x);
  const int64_t last = x.rank() - 1;
  const Tensor targets = moveDim(wrapped(indices, reached[dim]), dim, last);
  if (!isSum(write)) {
    MW_TRY(const Tensor part,
           combined(moveDim(corner(x, reached), dim, last), targets, last, last,
                    moveDim(corner(updates, indices.shape()), dim, last), write));
    const auto widened = [&](Tensor y) {
      return pad(y, x.shape(), Shape(x.rank(), 0), Shape(x.rank(), 1));
    };
    const Tensor isReached = widened(x.builder().fill(reached, x.builder().getBoolAttr(true)));
    return select(isReached, widened(moveDim(part, last, dim)), x);
  }
  const Shape rows = joined(targets.shape().drop_back(), reached[dim]);
  return written(x, corner(updates, indices.shape()), write, [&](Tensor all) {
    const Tensor sums = scatterAdd(moveDim(all, dim, last), targets, rows, last, last);
    return pad(moveDim(sums, last, dim), x.shape(), Shape(x.rank(), 0), Shape(x.rank(), 1));
  });
}

Result scatterSlices(Tensor x, int64_t axis, Tensor indices, Tensor updates, Write write) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  MW_TRY(indices, asIndices(indices));
  return writeSlices(x, indices, dim, 0, updates, write);
}

Result scatterPoints(Tensor x, ArrayRef<Tensor> coordinates, Tensor updates, Write write) {
  MW_TRY(const FlatIndices flat, flatten(x, coordinates, 0));
  MW_TRY(const Tensor merged, writeSlices(reshape(x, flat.merged), flat.indices, flat.batchDims,
                                          flat.batchDims, updates, write));
  return reshape(merged, x.shape());
}

Tensor isHot(Tensor indices, int64_t classes, int64_t dim) {
  Shape shape(indices.shape());
  shape.insert(shape.begin() + dim, classes);
  const Tensor positions = indices.builder().iota(shape, dim);
  return equal(positions, spread(indices, shape, dim));
}

Result oneHot(Tensor indices, int64_t classes) {
  MW_TRY(indices, asIndices(indices));
  if (classes < 1) return refuse(indices, "one_hot needs at least one class, not {0}", classes);
  if (failed(checkShape(indices, joined(indices.shape(), classes)))) return failure();
  const Tensor checked = indices.builder().make<CheckIndexOp>(
      indices.value(), classes, llvm::formatv("the {0} classes of a one_hot", classes).str());
  return convert(isHot(checked, classes, indices.rank()), indices.elementType());
}

}  // namespace meshwright::fn
