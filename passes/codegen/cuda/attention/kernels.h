// Tiled attention on tensor cores, for 16-bit operands.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::cuda {

/// Gives each `exec.attention` its kernels, in `kernels`.
LogicalResult generateAttention(ModuleOp module, ModuleOp kernels);

}  // namespace meshwright::cuda
