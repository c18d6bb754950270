// Which GPU, and how many cores, a rank that is a process gets.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/comm/process_group.h"
#include "runtime/launch/launcher.h"

namespace meshwright {

// An ordinal among the `visible` GPUs.
absl::StatusOr<int> chooseGpu(const Launch& launch, int visible);

// The cores that each process can have to itself, which may be none. All get the same answer.
absl::StatusOr<int> agreeOnCoresPerRank(ProcessGroup& processes);

}  // namespace meshwright
