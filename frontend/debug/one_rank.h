// Takes the layout out of a model.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// For a model that has its plan applied and its local maps expanded. Meshes, shardings, stages,
/// ZeRO and recomputation go. Micro-batches stay only if each has a loss of its own.
LogicalResult moveToOneRank(ModuleOp module);

}  // namespace meshwright
