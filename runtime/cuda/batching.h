// Fits a matmul's batch dimensions to a library that takes only one.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/program/program.pb.h"

namespace meshwright::cuda {

// A number of elements for each of lhs, rhs and result.
using MatrixSteps = std::array<int64_t, 3>;

struct BatchDimension {
  int64_t size = 1;
  MatrixSteps strides{};
};

struct Batching {
  BatchDimension inner;               // One call of the library covers this.
  std::vector<BatchDimension> outer;  // There is a call for each index of these.

  int64_t calls() const;
  MatrixSteps offsets(int64_t call) const;
};

// Merges the dimensions that continue each other in all three matrices, and makes the longest the
// inner one.
Batching planBatches(const program::Matmul& matmul);

}  // namespace meshwright::cuda
