// What came of a plan, as JSON. docs/plan.md describes the fields.
#pragma once

#include "frontend/plan/plan_file.h"
#include "llvm/Support/JSON.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

struct SearchResult;

/// `program` was written from `lowered`. With `search`, the plan is the one that it found.
std::string jsonReport(ModuleOp lowered, const program::Program& program, const PlanFile& plan,
                       const SearchResult* search = nullptr);

/// That report's fields, but for the predictions.
llvm::json::Object describeProgram(ModuleOp lowered, const program::Program& program,
                                   const PlanFile& plan, const SearchResult* search);

}  // namespace meshwright
