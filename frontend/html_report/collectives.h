// A step's transfers, with their bytes and their places in the model.
#pragma once

#include "frontend/html_report/page_data.h"
#include "passes/planner/simulator/routes.h"

namespace meshwright::html {

/// Adds `collectives` and the `sender` that they are counted for: the rank of the class that sends
/// the most. `routes` is null if nothing is predicted.
void addCollectives(json::Object& entry, const ClassView& view, int classIndex,
                    const planner::Routes* routes, Texts& texts);

}  // namespace meshwright::html
