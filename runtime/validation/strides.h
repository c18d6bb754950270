// The geometry of a batch of matrices, as matmuls and attention describe it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "runtime/support/errors.h"

namespace meshwright::validation {

struct StridedDim {
  int64_t stride = 0;
  int64_t size = 1;
};
using StridedDims = std::vector<StridedDim>;

// The matrix has a stride for each of `batch`.
StridedDims stridedDims(const auto& matrix, std::span<const int64_t> batch, int64_t rows,
                        int64_t columns) {
  StridedDims dims = {{matrix.row_stride(), rows}, {matrix.column_stride(), columns}};
  for (int dim = 0; const int64_t size : batch) dims.push_back({matrix.batch_strides(dim++), size});
  return dims;
}

// None is negative, or so long that code which multiplies it might overflow. The extent alone
// would let any pass where the size is 1.
bool haveUsableStrides(const StridedDims& dims);
bool haveDistinctElements(StridedDims dims);
// From the first element to the last.
absl::int128 extentOf(const StridedDims& dims);

absl::Status impossibleStrides(std::string_view name, const auto& matrix) {
  return invalidInput("its ", name, " cannot have the strides ", matrix.row_stride(), " and ",
                      matrix.column_stride(), ", and ", formatShape(matrix.batch_strides()),
                      " for the batch");
}

}  // namespace meshwright::validation
