// Reads what the search needs from a model.
#pragma once

#include "dialects/mlir.h"
#include "passes/planner/search/graph.h"

namespace meshwright::planner {

/// A plan has been applied to `module`, which is used up. `named` are the values that a rule can
/// match; one that is null only holds its name.
FailureOr<Graph> traceGraph(ModuleOp module, ArrayRef<std::pair<std::string, Value>> named);

}  // namespace meshwright::planner
