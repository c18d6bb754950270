// The arithmetic of one call to cublasLtMatmul.
#pragma once

#include <cstdint>

#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/cublas/descriptors.h"

namespace meshwright::emulator {

struct Matrix {
  Layout layout;
  uint64_t address = 0;
};

// D = epilogue(alpha * op(A) * op(B) + beta * C). The descriptors are copies, and agree.
struct Gemm {
  Operation operation;
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix d;
  double alpha = 1;
  double beta = 0;
  bool roundsToTf32 = false;
  uint64_t workspace = 0;
  uint64_t workspaceBytes = 0;

  void operator()(Execution& execution) const;
};

}  // namespace meshwright::emulator
