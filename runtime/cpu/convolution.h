// The Convolution instruction on the CPU.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

absl::StatusOr<std::unique_ptr<Operation>> prepareConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch);

}  // namespace meshwright::cpu
