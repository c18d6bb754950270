// The checkpoints that dist-run finds in the folder of --save.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "runtime/session/session.h"

namespace meshwright {

struct SaveRequest {
  std::string folder;
  std::string resumed;  // The checkpoint that the run has loaded, if it is one of the folder's.
  int64_t keep = 0;
  int64_t lastStep = 0;
};

// The generations that are another run's, and so are not to be removed. A note tells of them.
std::set<int64_t> spareOtherRuns(const SaveRequest& request, const program::Program& program);

}  // namespace meshwright
