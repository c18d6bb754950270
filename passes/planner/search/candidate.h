// A point of the search, and a quick estimate of it that needs no compiling.
#pragma once

#include <memory>

#include "passes/pipeline/segments.h"
#include "passes/planner/search/space.h"

namespace meshwright::planner {

/// Bytes are those of the stage that needs the most.
struct Estimate {
  double seconds = 0;
  double recomputeSeconds = 0;  // More, if all layers are recomputed.
  double stateBytes = 0;
  double activationBytes = 0;
  double leastActivationBytes = 0;  // If all layers are recomputed.
};

struct Candidate {
  std::shared_ptr<const Layout> layout;
  AxisOrder order;
  int64_t microBatches = 1;
  std::string schedule;
  int64_t virtualStages = 1;
  pipeline::Cuts cuts;  // None if there are too few layers, so that the compiler must look inside.
  std::optional<int> zero;  // Without a stage, the compiler chooses how each weight is updated.
  Estimate estimate;
};

/// Each layout with each number of micro-batches, schedule and ZeRO stage, in its best order.
std::vector<Candidate> findCandidates(const Space& space, const Graph& graph,
                                      const CostModel& model);

}  // namespace meshwright::planner
