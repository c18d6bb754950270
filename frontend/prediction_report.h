// The part of the report that is predicted. docs/predictions.md describes the fields.
#pragma once

#include "frontend/plan/plan_file.h"
#include "llvm/Support/JSON.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// Adds to a report that has its `rank_classes`. If the cluster cannot be had, it warns, and the
/// prediction is null.
void addPrediction(llvm::json::Object& report, ModuleOp lowered, const program::Program& program,
                   const PlanFile& plan);

/// One step, in the format of a trace.
FailureOr<std::string> predictedTimeline(ModuleOp lowered, const program::Program& program,
                                         const PlanFile& plan);

}  // namespace meshwright
