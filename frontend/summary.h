// What a user needs to know of a model to write its plan.
#pragma once

#include "frontend/plan/plan_file.h"

namespace meshwright {

/// Lists the inputs, outputs, layers, parameters and buffers. If the plan binds no symbolic
/// dimensions, they get sizes as examples.
LogicalResult summarizeModel(MLIRContext& context, const std::string& path, const PlanFile& plan,
                             llvm::raw_ostream& out);

}  // namespace meshwright
