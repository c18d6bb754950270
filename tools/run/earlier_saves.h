// The checkpoints that dist-run finds in the folder of --save.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/checkpoint/claim.h"

namespace meshwright {

struct SaveRequest {
  std::string folder;
  std::string resumed;  // The checkpoint that the run has loaded, if it is one of the folder's.
  FolderMark seen;      // When the run chose where to start.
  int64_t keep = 0;
  int64_t lastStep = 0;
};

// Finds the checkpoints that are another run's, and so are not to be removed. A note tells of them.
std::shared_ptr<RunInFolder> spareOtherRuns(const SaveRequest& request,
                                            const program::Program& program);

}  // namespace meshwright
