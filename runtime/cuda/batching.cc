#include "runtime/cuda/batching.h"

#include <algorithm>

namespace meshwright::cuda {
namespace {

bool continues(const BatchDimension& outer, const BatchDimension& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t far, int64_t near) { return far == near * inner.size; });
}

}  // namespace

int64_t Batching::calls() const {
  int64_t count = 1;
  for (const BatchDimension& dimension : outer) count *= dimension.size;
  return count;
}

MatrixSteps Batching::offsets(int64_t call) const {
  MatrixSteps offsets{};
  for (const BatchDimension& dimension : outer) {
    for (size_t matrix = 0; matrix < offsets.size(); ++matrix) {
      offsets[matrix] += call % dimension.size * dimension.strides[matrix];
    }
    call /= dimension.size;
  }
  return offsets;
}

Batching planBatches(const program::Matmul& matmul) {
  std::vector<BatchDimension> dimensions;
  for (int dim = 0; dim < matmul.batch_size(); ++dim) {
    if (matmul.batch(dim) == 1) continue;
    dimensions.push_back({matmul.batch(dim),
                          {matmul.lhs().batch_strides(dim), matmul.rhs().batch_strides(dim),
                           matmul.result().batch_strides(dim)}});
  }
  std::ranges::sort(dimensions, {}, [](const BatchDimension& each) { return each.strides.back(); });

  Batching batching;
  std::vector<BatchDimension>& merged = batching.outer;
  for (const BatchDimension& dimension : dimensions) {
    if (!merged.empty() && continues(dimension, merged.back())) {
      merged.back().size *= dimension.size;
    } else {
      merged.push_back(dimension);
    }
  }
  if (merged.empty()) return batching;
  const auto longest = std::ranges::max_element(merged, {}, &BatchDimension::size);
  batching.inner = *longest;
  merged.erase(longest);
  return batching;
}

}  // namespace meshwright::cuda
