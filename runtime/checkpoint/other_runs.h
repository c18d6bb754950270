// Tells a run's own checkpoints in a folder from those that it must not remove.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "runtime/checkpoint/claim.h"

namespace meshwright {

struct OtherRuns {
  std::set<int64_t> steps;
  bool hasOtherModel = false;
};

// Sorts the folder's checkpoints into `run`, which will save up to `lastStep` and keep `keep`.
// Gives those that it spares and did not before.
OtherRuns findOtherRuns(const std::string& folder, RunInFolder& run, int64_t keep, int64_t lastStep,
                        const program::Program& program);

}  // namespace meshwright
