// cuBLASLt's fast kernels need each matrix's consecutive dimension to be a multiple of 16 bytes.
#pragma once

#include <vector>

#include "runtime/cuda/batching.h"

namespace meshwright::cuda {

struct MatmulPart {
  program::Matmul matmul;
  MatrixSteps offsets{};
  int64_t biasOffset = 0;
  bool accumulates = false;  // It adds to the result of the part before it.
};

// The matmul as a large aligned part and the rest, if its strides are aligned and a long dimension
// is not. Otherwise the matmul itself.
std::vector<MatmulPart> alignedParts(const program::Matmul& matmul);

}  // namespace meshwright::cuda
