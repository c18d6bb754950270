// The few `shard` rules from which propagation finds a layout again.
#pragma once

#include "frontend/plan/plan.pb.h"
#include "passes/planner/search/layout.h"

namespace meshwright {

struct Rules {
  std::vector<plan::Plan::Shard> ofSources;
  /// For splits that follow from no input or weight, such as the sequence's between two products.
  std::vector<plan::Plan::Shard> ofInnerValues;
};

/// The first `sourceCount` of the graph's names are those of sources.
Rules rulesFor(const planner::Layout& layout, const planner::Graph& graph, size_t sourceCount);

}  // namespace meshwright
