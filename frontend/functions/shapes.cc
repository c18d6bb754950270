#include "frontend/functions/shapes.h"

#include "dialects/limits.h"

namespace meshwright::fn {
namespace {

/// Repeats `dim` through a new dimension at `position`, which is just before or after it.
Result repeated(Tensor x, int64_t dim, int64_t position, int64_t count) {
  if (count == 1) return x;
  Shape copies(x.shape());
  copies.insert(copies.begin() + position, count);
  if (failed(checkShape(x, copies))) return failure();
  Shape merged(x.shape());
  merged[dim] *= count;
  return reshape(spread(x, copies, position), merged);
}

}  // namespace

Shape withUnitDims(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims) {
  Shape result(shape);
  for (int64_t dim : dims) result[dim] = 1;
  return result;
}

Tensor moveDim(Tensor x, int64_t from, int64_t to) {
  Shape permutation = otherDims(x.rank(), from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Result reshapeTo(Tensor x, ArrayRef<int64_t> shape) {
  Shape sizes(shape);
  auto* const inferred = llvm::find(sizes, -1);
  if (inferred != sizes.end()) *inferred = 1;
  if (failed(checkShape(x, sizes))) return failure();
  if (inferred != sizes.end() && elementsIn(sizes) > 0) {
    *inferred = elementsIn(x) / elementsIn(sizes);
  }
  if (elementsIn(sizes) == elementsIn(x)) return reshape(x, sizes);
  return refuse(x, "cannot reshape {0} to {1}", listText(x.shape()), listText(shape));
}

Result permute(Tensor x, ArrayRef<int64_t> axes) {
  MW_TRY(const Shape dims, dimsOf(x, axes));
  if (std::ssize(dims) == x.rank()) return transpose(x, dims);
  return refuse(x, "{0} is not a permutation of the dimensions of {1}", listText(axes),
                listText(x.shape()));
}

Result squeeze(Tensor x, ArrayRef<int64_t> axes) {
  MW_TRY(const Shape dims, dimsOf(x, axes));
  if (!llvm::all_of(dims, [&](int64_t dim) { return x.shape()[dim] == 1; })) {
    return refuse(x, "the axes {0} of {1} do not have size 1", listText(axes), listText(x.shape()));
  }
  return reshape(x, pick(x.shape(), otherDims(x.rank(), dims)));
}

Result unsqueeze(Tensor x, ArrayRef<int64_t> axes) {
  const int64_t rank = x.rank() + std::ssize(axes);
  if (rank > limits::kMostDimensions) {
    return refuse(x, "the result would have {0} dimensions, and the limit is {1}", rank,
                  limits::kMostDimensions);
  }
  MW_TRY(const Shape dims, dimsOf(x, axes, rank));
  Shape shape(rank, 1);
  for (auto [dim, size] : llvm::zip_equal(otherDims(rank, dims), x.shape())) shape[dim] = size;
  return reshapeTo(x, shape);
}

Result flip(Tensor x, ArrayRef<int64_t> axes) {
  MW_TRY(const Shape dims, dimsOf(x, axes));
  for (int64_t dim : dims) {
    if (x.shape()[dim] > 1) x = reverse(x, dim);
  }
  return x;
}

Result rollAlong(Tensor x, ArrayRef<int64_t> shifts, ArrayRef<int64_t> axes) {
  if (shifts.size() != axes.size()) {
    return refuse(x, "the shifts {0} are not one for each of the axes {1}", listText(shifts),
                  listText(axes));
  }
  for (auto [shift, axis] : llvm::zip_equal(shifts, axes)) {
    MW_TRY(const int64_t dim, dimOf(x, axis));
    const int64_t size = x.shape()[dim];
    if (size > 0 && shift % size != 0) x = roll(x, shift % size, dim);
  }
  return x;
}

Result tile(Tensor x, ArrayRef<int64_t> repeats) {
  const int64_t rank = std::max(x.rank(), std::ssize(repeats));
  MW_TRY(x, unsqueeze(x, range(0, rank - x.rank())));
  for (auto [dim, count] : llvm::zip_equal(range(rank - std::ssize(repeats), rank), repeats)) {
    MW_TRY(x, repeated(x, dim, dim, count));
  }
  return x;
}

Result repeatInterleave(Tensor x, int64_t repeats, int64_t axis) {
  MW_TRY(const int64_t dim, dimOf(x, axis));
  return repeated(x, dim, dim + 1, repeats);
}

Tensor compareWithDiagonal(Builder& builder, ArrayRef<int64_t> shape, Comparison kind,
                           int64_t diagonal) {
  const ArrayRef<int64_t> matrix = shape.take_back(2);
  const Tensor columns = builder.iota(matrix, 1);
  const Tensor offsets = columns - builder.iota(matrix, 0);
  const Tensor wanted = builder.fill(matrix, builder.getI64IntegerAttr(diagonal));
  return broadcastTo(compare(kind, offsets, wanted), shape);
}

Result triangle(Tensor x, bool upper, int64_t diagonal) {
  if (x.rank() < 2) return refuse(x, "a triangle needs matrices, not {0}", listText(x.shape()));
  const Comparison kept = upper ? Comparison::Ge : Comparison::Le;
  return select(compareWithDiagonal(x.builder(), x.shape(), kept, diagonal), x, 0);
}

}  // namespace meshwright::fn
