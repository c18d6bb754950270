// Writes plans out, for reports and for people.
#pragma once

#include "frontend/plan/plan_file.h"

namespace meshwright {

/// With the defaults and the cuts that `lowered` has. If it `listsTensors`, it has a rule for each
/// input, parameter and buffer, in place of the patterns that matched them.
plan::Plan completePlan(ModuleOp lowered, plan::Plan plan, bool listsTensors);

/// A line for each top-level field.
std::string planText(const plan::Plan& plan);

}  // namespace meshwright
