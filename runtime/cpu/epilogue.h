// A matmul that runs a generated kernel on each piece of its result.
#pragma once

#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernel_library.h"

namespace meshwright::cpu {

class KernelEpilogue {
 public:
  KernelEpilogue(const program::Matmul& matmul, const LoadedKernel& kernel, int threads);

  // The kernel's operands for the next product.
  void bind(void* const* operands);
  // Threads may finish different pieces at the same time.
  void finish(const ResultPiece& piece, int thread);

  // Whether the kernel has large operands like the result, such as a weight that it updates.
  bool streams() const { return !streams_.empty(); }
  // Has those elements of them fetched while the arithmetic goes on.
  void prefetch(int64_t row, int64_t column, int64_t count, int thread) const;

 private:
  const decltype(LoadedKernel::function) function_;
  const int64_t rowLength_;
  const int64_t itemColumns_;
  const int64_t itemsPerRow_;
  const int position_;
  std::vector<std::vector<void*>> operands_;  // For each thread.
  std::vector<int> streams_;                  // Positions among the operands.
};

}  // namespace meshwright::cpu
