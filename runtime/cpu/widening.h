// Products of 16-bit floats by way of float32 copies, for processors that lack the instructions.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

// It copies a tile at a time, so its scratch space is at most 4 MiB.
std::unique_ptr<Gemm> createWideningGemm(const GemmShape& shape, ThreadPool* pool);

absl::StatusOr<std::unique_ptr<Operation>> prepareWidenedConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch);

}  // namespace meshwright::cpu
