// Tells a run's own checkpoints in a folder from those that it must not remove.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/checkpoint/manifest.h"

namespace meshwright {

struct SavingRun {
  // Of the folder's checkpoint that the run carries on. Generation 0 is none.
  int64_t fromGeneration = 0;
  int64_t fromStep = 0;
  int64_t keep = 0;
  int64_t lastStep = 0;
};

struct OtherRuns {
  std::map<int64_t, int64_t> stepsByGeneration;
  bool hasOtherModel = false;
  int64_t newestGeneration = 0;  // Of any run.
};

OtherRuns findOtherRuns(const std::string& folder, const SavingRun& run,
                        const program::Program& program);

}  // namespace meshwright
