// Where programs and reports say that an op comes from.
#pragma once

#include "passes/locations.h"
#include "passes/settings.h"

namespace meshwright {

/// It names a plan's field and not its file, so that equal plans give equal programs and reports.
inline std::string placeOf(Operation* op) {
  auto field = dyn_cast_if_present<StringAttr>(factOf(op->getLoc(), kPlanFieldFact));
  return field ? "the plan's " + field.str() : describeLocation(op->getLoc());
}

}  // namespace meshwright
