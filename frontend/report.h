// What came of a plan, as JSON. docs/plan.md describes the fields.
#pragma once

#include "frontend/plan/plan_file.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// `program` was written from `lowered`.
std::string jsonReport(ModuleOp lowered, const program::Program& program, const PlanFile& plan);

}  // namespace meshwright
