// The part of the report that is predicted. docs/predictions.md describes the fields.
#pragma once

#include "frontend/plan/plan_file.h"
#include "llvm/Support/JSON.h"
#include "passes/planner/cluster/cluster.pb.h"
#include "passes/planner/simulator/prediction.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct Forecast {
  plan::Cluster cluster;
  planner::Prediction prediction;
};

/// Adds to a report that has its `rank_classes`. If the cluster cannot be had, it warns, and the
/// prediction is null.
std::optional<Forecast> addPrediction(llvm::json::Object& report, ModuleOp lowered,
                                      const program::Program& program, const PlanFile& plan,
                                      bool withTimeline = false);

/// One step, in the format of a trace.
FailureOr<std::string> predictedTimeline(ModuleOp lowered, const program::Program& program,
                                         const PlanFile& plan);

}  // namespace meshwright
