#include "runtime/validation/strides.h"

#include <algorithm>
#include <utility>

#include "runtime/support/limits.h"

namespace meshwright::validation {

bool haveUsableStrides(const StridedDims& dims) {
  return std::ranges::all_of(dims, [](const StridedDim& dim) {
    return dim.stride >= 0 && std::cmp_less_equal(dim.stride, kMostArenaBytes);
  });
}

// Each stride passes all that the smaller ones reach.
bool haveDistinctElements(StridedDims dims) {
  std::ranges::sort(dims, {}, &StridedDim::stride);
  absl::int128 reach = 0;
  for (const auto& [stride, size] : dims) {
    if (size > 1 && stride <= reach) return false;
    reach += absl::int128(size - 1) * stride;
  }
  return true;
}

absl::int128 extentOf(const StridedDims& dims) {
  absl::int128 extent = 1;
  for (const auto& [stride, size] : dims) extent += absl::int128(size - 1) * stride;
  return extent;
}

}  // namespace meshwright::validation
