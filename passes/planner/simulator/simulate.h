// Predicts a step of a compiled module, by replaying its ranks' programs on a cluster.
#pragma once

#include "dialects/mlir.h"
#include "passes/planner/cluster/cluster.pb.h"
#include "passes/planner/simulator/prediction.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

/// `module` has been through the passes up to `plan-memory`, or further. It is left as it is, and
/// LLVM generates no code.
FailureOr<Prediction> simulate(ModuleOp module, const plan::Cluster& cluster);

/// `program` was written from `lowered`.
Prediction simulate(ModuleOp lowered, const program::Program& program, const plan::Cluster& cluster,
                    bool withTimeline = false);

}  // namespace meshwright::planner
