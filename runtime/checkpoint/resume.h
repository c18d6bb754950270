// Finds the checkpoint from which a restarted run carries on.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/comm/process_group.h"

namespace meshwright {

struct Resumption {
  std::string checkpoint;             // Empty if the folder has none, or does not exist.
  std::vector<std::string> warnings;  // For the user, from the first process.
};

// Calls `load` with the folder's newest checkpoint and those that led to it, latest first, until
// one is not damaged. The manifests of the damaged ones then get the suffix ".damaged", so that
// later saves do not count them. If all are damaged it is an error, and nothing changes.
//
// Every process calls it. `load` gives the same answer in all, and changes nothing if it fails.
absl::StatusOr<Resumption> resumeFromLastGood(
    const std::string& folder, ProcessGroup& processes,
    absl::FunctionRef<absl::Status(const std::string& checkpoint)> load);

}  // namespace meshwright
