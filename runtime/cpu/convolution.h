// The Convolution instruction on the CPU.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

// `method` says, as for a matmul, whether our code or oneDNN's is preferred.
absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch,
    std::optional<GemmMethod> method = std::nullopt);

}  // namespace meshwright::cpu
