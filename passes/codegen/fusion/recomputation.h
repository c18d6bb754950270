// Gives up stages that their readers can compute again from what they read anyway.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// The stages that are to share a kernel, and the stored values that they read.
struct StageGroup {
  SmallVector<Value> stages;
  DenseSet<Value> inputs;
};

/// `groups` are in the order in which they run. Returns whether any value is no longer a stage.
bool dropNeedlessStages(ArrayRef<const StageGroup*> groups);

}  // namespace meshwright
