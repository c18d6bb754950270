// Compiles a plan as far as its memory, and simulates it.
#pragma once

#include "frontend/plan/plan_file.h"
#include "passes/planner/cluster/cluster.pb.h"
#include "passes/planner/simulator/prediction.h"

namespace meshwright {

/// Of the rank that needs the most.
struct MemoryUse {
  int64_t total = 0;
  int64_t weights = 0;
  int64_t optimizerState = 0;
  int64_t inputsAndOutputs = 0;
};

struct Outcome {
  std::optional<planner::Prediction> prediction;  // None if it does not compile.
  std::string error;
  MemoryUse memory;
  bool wasFitted = false;  // Whether the compiler recomputed anything to fit the limit.
};

/// Says nothing, and leaves `module` as it is. Unless it `fits`, it ignores any limit on memory,
/// which changes no program that is within the limit.
Outcome tryPlan(ModuleOp module, const PlanFile& plan, const plan::Cluster& cluster, bool forCuda,
                bool fits);

}  // namespace meshwright
