// The Matmul of float32 operands whose result is float64.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

// `matmul` has no batch.
std::unique_ptr<DeviceOperation> preparePreciseMatmul(const program::Matmul& matmul,
                                                      ThreadPool& pool, Scratch& scratch);

}  // namespace meshwright::cpu
