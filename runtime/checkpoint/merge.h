// Makes one file of whole tensors from a checkpoint.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace meshwright {

// Writes safetensors, with a few megabytes in memory at a time. A parameter that has a master gets
// the master's values, and a tied weight is written under each of its names. Atomic.
absl::Status mergeCheckpoint(const std::string& checkpoint, const std::string& path,
                             bool withOptimizerState);

}  // namespace meshwright
