// The passes that only the CUDA target runs, apart from those that generate code.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// On a launch: it may run at the same time as the launch just before it.
inline constexpr StringLiteral kBesideAttr = "exec.beside";

LogicalResult stackProducts(ModuleOp module);
LogicalResult padRows(ModuleOp module);
LogicalResult batchLaunches(ModuleOp module);

}  // namespace meshwright
