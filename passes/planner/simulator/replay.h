// Plays a program's step through, with predicted times in place of the work.
#pragma once

#include <span>

#include "passes/planner/cluster/cost_model.h"
#include "passes/planner/simulator/prediction.h"

namespace meshwright::planner {

/// The ranks of a class run the same instructions, so each class is replayed once, at the pace of
/// its slowest links. `arithmetic` has an entry for each of the program's kernels, or none at all.
/// Leaves the model's FLOPs at 0.
Prediction replay(const program::Program& program, std::span<const Arithmetic> arithmetic,
                  const CostModel& costs, bool withTimeline = false);

}  // namespace meshwright::planner
