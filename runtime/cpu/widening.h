// Convolutions of 16-bit floats by way of float32 copies, for processors that lack the
// instructions.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareWidenedConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch);

}  // namespace meshwright::cpu
