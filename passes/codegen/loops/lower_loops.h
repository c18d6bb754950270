// The part of lowering to the LLVM dialect that all targets share. Nothing is reassociated or
// contracted: a value that several kernels recompute must come out the same in each.
#pragma once

#include "dialects/mlir.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace meshwright {

/// Lowers loops, arithmetic and vectors, and the rest by the target's `patterns`.
LogicalResult lowerLoops(ModuleOp kernels, const LLVMTypeConverter& types,
                         RewritePatternSet patterns);

}  // namespace meshwright
