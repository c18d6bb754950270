// Holds `schedule: "auto"` to the memory that is really planned. The scheduler knows only what
// tasks hand on to each other, and not what they need while they run.
#pragma once

#include "dialects/mlir.h"
#include "passes/pipeline/pipeline.pb.h"

namespace meshwright {

/// Gives the module the variant of `options` with the least idle time that needs at most `limit`
/// bytes, or else the one that needs least. Returns whether it fits, and is no worse than 1F1B.
bool fitSchedule(ModuleOp module, const plan::Pipeline& options, double limit);

}  // namespace meshwright
