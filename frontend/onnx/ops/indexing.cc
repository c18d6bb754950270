// Gathers and scatters. Indices that only count along a dimension become slices and batch
// dimensions, which can be sharded.
#include "frontend/onnx/ops/table.h"
#include "passes/recognize/position.h"

namespace meshwright::onnx_import {
namespace {

constexpr int64_t kMostIndicesRead = 64;

/// Negative indices count from the end. Those out of range stay as they are, for the message.
Tensor wrapped(Tensor indices, int64_t size) {
  const auto bound = static_cast<double>(size);
  const Tensor negative = indices < 0;
  return select(negative & (indices >= -bound), indices + bound, indices);
}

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

Tensor lookUp(Tensor table, Tensor indices, int64_t dim, int64_t batchDims, bool wraps = true) {
  if (const Tensor view = gatherAsView(table, indices, dim, batchDims)) return view;
  return gather(table, wraps ? wrapped(indices, table.shape()[dim]) : indices, dim, batchDims);
}

/// `picked`, with each row's gradient divided by how often its index occurs in the batch.
Tensor withGradientByFrequency(Tensor picked, Tensor indices, int64_t dim, int64_t size) {
  const Tensor ones = convert(indices.filled(1), picked.elementType());
  const Tensor counts = gather(scatterAdd(ones, indices, {size}, 0), indices, 0);
  const Tensor fixed = apply<StopGradientOp>(picked);
  const Tensor divisor = broadcast(counts, picked.shape(), range(dim, dim + indices.rank()));
  return fixed + (picked - fixed) / divisor;
}

Result convertGather(Node& node) {
  const Tensor table = node.input(0);
  MW_TRY(const int64_t dim, node.axis(0));
  // PyTorch's embedding fails on a negative token, and so must its export.
  const bool wraps = !node.isFromTorch("embedding");
  Tensor indices = toIndices(node.input(1));
  if (elementsIn(indices) <= kMostIndicesRead && node.constantOf(node.input(1))) {
    const int64_t size = table.shape()[dim];
    MW_TRY(Shape listed, node.constantIntegers(1));
    for (int64_t& index : listed) {
      if (index >= size || index < (wraps ? -size : 0)) {
        return node.invalid("index {0} is outside dimension {1} of {2}", index, dim,
                            listText(table.shape()));
      }
      if (index < 0) index += size;
    }
    if (!rampOf(indices) || listed.size() == 1) {
      indices = node.builder().constant(DenseElementsAttr::get(indices.type(), ArrayRef(listed)));
    }
  }
  Tensor picked = lookUp(table, indices, dim, 0, wraps);
  if (node.torchArgument("embedding", 3) == "True") {
    picked = withGradientByFrequency(picked, indices, dim, table.shape()[dim]);
  }
  const double padding = node.torchNumber("embedding", 2).value_or(-1);
  if (padding < 0 || padding >= static_cast<double>(table.shape()[dim])) return picked;
  const Tensor isPadding =
      broadcast(equal(indices, padding), picked.shape(), range(dim, dim + indices.rank()));
  return select(isPadding, apply<StopGradientOp>(picked), picked);
}

/// The part of the data that the indices of a GatherElements or a ScatterElements reach.
FailureOr<Shape> reachedShape(Node& node, int64_t dim) {
  const ArrayRef<int64_t> data = node.input(0).shape();
  Shape shape(node.input(1).shape());
  if (shape.size() == data.size()) shape[dim] = data[dim];
  if (std::ranges::equal(shape, data, std::less_equal())) return shape;
  return node.invalid("indices of shape {0} do not fit data of shape {1}",
                      listText(node.input(1).shape()), listText(data));
}

Result convertGatherElements(Node& node) {
  MW_TRY(const int64_t dim, node.axis(0));
  MW_TRY(const Shape reached, reachedShape(node, dim));
  const int64_t last = std::ssize(reached) - 1;
  const Tensor data = slice(node.input(0), reached, Shape(last + 1, 0), Shape(last + 1, 1));
  const Tensor indices = moveDim(toIndices(node.input(1)), dim, last);
  return moveDim(lookUp(moveDim(data, dim, last), indices, last, last), last, dim);
}

/// The indices of a GatherND or a ScatterND, as one index into the data's merged dimensions.
struct FlatIndices {
  Tensor indices;
  int64_t batchDims;
  /// The data's shape, with the indexed dimensions merged into dimension `batchDims`.
  Shape merged;
};

/// The coordinates in the last dimension of `tuples`, which exporters concatenate.
SmallVector<Tensor> coordinatesOf(Tensor tuples) {
  const int64_t last = tuples.rank() - 1;
  auto joined = tuples.value().getDefiningOp<ConcatOp>();
  const bool isJoined =
      joined && std::cmp_equal(joined.getDim(), last) &&
      llvm::all_of(joined.getInputs(), [](Value part) { return shapeOf(part).back() == 1; });
  SmallVector<Tensor> coordinates;
  for (int64_t i = 0; i < tuples.shape()[last]; ++i) {
    const Tensor part =
        isJoined ? tuples.builder()(joined.getInputs()[i]) : sliceDim(tuples, last, i, 1);
    coordinates.push_back(reshape(part, tuples.shape().drop_back()));
  }
  return coordinates;
}

/// Whether `coordinate` is each element's own index along `dim`, of which there are `size`.
bool countsAlong(Tensor coordinate, int64_t dim, int64_t size) {
  if (dim >= coordinate.rank() || coordinate.shape()[dim] != size) return false;
  Ramp counting{0, Shape(coordinate.rank(), 0)};
  counting.steps[dim] = size == 1 ? 0 : 1;
  return rampOf(coordinate) == counting;
}

FailureOr<FlatIndices> flattenIndices(Node& node) {
  const ArrayRef<int64_t> data = node.input(0).shape();
  const Tensor tuples = node.input(1);
  int64_t batchDims = node.integer("batch_dims");
  if (batchDims < 0 || batchDims >= tuples.rank() || tuples.shape().back() < 1 ||
      batchDims + tuples.shape().back() > std::ssize(data) ||
      data.take_front(batchDims) != tuples.shape().take_front(batchDims)) {
    return node.invalid(
        "indices of shape {0} with {1} batch dimensions do not fit data of shape "
        "{2}",
        listText(tuples.shape()), batchDims, listText(data));
  }
  SmallVector<Tensor> coordinates = coordinatesOf(tuples);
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
        node.builder().make<CheckIndexOp>(wrapped(coordinate, size).value(), size,
                                          llvm::formatv("a dimension of size {0}", size).str());
    flat.indices = flat.indices * static_cast<double>(size) + checked;
  }
  return flat;
}

Result convertGatherNd(Node& node) {
  MW_TRY(const FlatIndices flat, flattenIndices(node));
  return lookUp(reshape(node.input(0), flat.merged), flat.indices, flat.batchDims, flat.batchDims);
}

/// Writes the updates into the data. `place` adds numbers of the updates' shape into zeros of the
/// data's shape.
Result scatter(Node& node, ArrayRef<int64_t> updatesShape, function_ref<Tensor(Tensor)> place) {
  MW_TRY(const StringRef reduction, node.choice("reduction", {"none", "add"}));
  const Tensor data = node.input(0);
  if (node.input(2).shape() != updatesShape) {
    return node.invalid("its updates have shape {0}, but its indices need {1}",
                        listText(node.input(2).shape()), listText(updatesShape));
  }
  const Type counter = node.builder().getI64Type();
  const Tensor updates =
      data.elementType().isInteger(1) ? convert(node.input(2), counter) : node.input(2);
  if (reduction == "add") {
    return convert(convert(data, updates.elementType()) + place(updates), data.elementType());
  }
  // An index may repeat, to write one value twice. The mean of the writes is then that value.
  const Tensor writes = place(node.builder().fill(updates.type().clone(counter), 1));
  const Tensor untouched = equal(writes, 0);
  const Tensor written =
      place(updates) / convert(select(untouched, 1, writes), updates.elementType());
  return select(untouched, data, convert(written, data.elementType()));
}

Result convertScatterElements(Node& node) {
  MW_TRY(const int64_t dim, node.axis(0));
  MW_TRY(const Shape reached, reachedShape(node, dim));
  const int64_t last = std::ssize(reached) - 1;
  const Tensor indices = moveDim(wrapped(toIndices(node.input(1)), reached[dim]), dim, last);
  Shape rows(indices.shape());
  rows.back() = reached[dim];
  return scatter(node, node.input(1).shape(), [&](Tensor updates) {
    const Tensor sums = scatterAdd(moveDim(updates, dim, last), indices, rows, last, last);
    return pad(moveDim(sums, last, dim), node.input(0).shape(), Shape(last + 1, 0),
               Shape(last + 1, 1));
  });
}

Result convertScatterNd(Node& node) {
  MW_TRY(const FlatIndices flat, flattenIndices(node));
  const int64_t dim = flat.batchDims;
  const Tensor indices = wrapped(flat.indices, flat.merged[dim]);
  return scatter(node, gatheredShape(flat.merged, indices.shape(), dim, dim), [&](Tensor updates) {
    return reshape(scatterAdd(updates, indices, flat.merged, dim, dim), node.input(0).shape());
  });
}

Result convertOneHot(Node& node) {
  const Tensor values = node.input(2);
  if (values.shape() != ArrayRef<int64_t>(2)) {
    return node.invalid("it needs two values, not {0}", listText(values.shape()));
  }
  MW_TRY(const int64_t dim, node.dim(node.integer("axis", -1), node.input(0).rank() + 1));
  MW_TRY(const int64_t depth, node.constantInteger(1));
  Shape shape(node.input(0).shape());
  shape.insert(shape.begin() + dim, depth);
  if (failed(node.checkShape(shape))) return failure();
  const auto value = [&](int64_t i) {
    return broadcastTo(reshape(sliceDim(values, 0, i, 1), {}), shape);
  };
  const Tensor indices = spread(wrapped(toIndices(node.input(0)), depth), shape, dim);
  const Tensor isHot = equal(node.builder().iota(shape, dim), indices);
  const Tensor hot = value(1);
  return select(isHot, hot, value(0));
}

}  // namespace

Converters indexingConverters() {
  return {
      {"Gather", convertGather},
      {"GatherElements", convertGatherElements},
      {"GatherND", convertGatherNd},
      {"OneHot", convertOneHot},
      {"ScatterElements", convertScatterElements},
      {"ScatterND", convertScatterNd},
  };
}

}  // namespace meshwright::onnx_import
