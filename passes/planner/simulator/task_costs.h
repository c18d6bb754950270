// The predicted time of each instruction of a class of ranks.
#pragma once

#include <span>
#include <vector>

#include "passes/planner/cluster/cost_model.h"

namespace meshwright::planner {

struct ClassCosts {
  /// By task and instruction; empty for a task that a step does not call. For a Start it is what
  /// the transfer loses to data that has left the caches.
  std::vector<std::vector<double>> seconds;
  double overhead = 0;  // Of a step, besides its instructions.
};

ClassCosts costsOfClass(const program::Program& program, const program::RankClass& ranks,
                        std::span<const Arithmetic> arithmetic, const CostModel& costs);

}  // namespace meshwright::planner
