// Describes this machine, by timing the runtime's own code on it.
#pragma once

#include "absl/status/statusor.h"
#include "passes/planner/cluster/cluster.pb.h"

namespace meshwright::planner {

struct Calibration {
  plan::Cluster cluster;      // Without its memory, which changes from one moment to the next.
  bool wasDisturbed = false;  // Other processes took much of the cores' time.
};

/// Takes a second or two, on all cores.
absl::StatusOr<Calibration> calibrate();

/// What an earlier call measured with this build on this machine, unless there is none or `anew` is
/// set. Processes that ask at once wait for one of them. If no folder can be written, it measures
/// once in each process.
absl::StatusOr<plan::Cluster> localCluster(bool anew = false);

}  // namespace meshwright::planner
