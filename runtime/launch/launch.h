// Gives a program the processes that it needs, from a launcher or by starting them.
#pragma once

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/comm/process_group.h"
#include "runtime/launch/launcher.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

// This process's part in a run. By default it is the only process, and runs every rank.
struct Membership {
  Launch launch;
  std::shared_ptr<ProcessGroup> processes = std::make_shared<ProcessGroup>();
};

// Fails unless the launcher started a process for each of `ranks`.
absl::Status checkWorldSize(const Launch& launch, int ranks);

// Connects the processes that a launcher started, once in their life, for a caller that runs
// several programs in them. It ends with ProcessGroup::finish().
absl::StatusOr<Membership> joinLaunch(const Launch& launch, bool isForGpus,
                                      std::optional<Clock::duration> timeout);

// Calls `work` in every process of the run, and succeeds only if it does in all. Under a launcher
// this process is one of them. Without one, a GPU program of several ranks gets a child for each
// (see runInChildren), and any other program stays in this process.
//
// `read` comes first, and gives the program, which `work` may take away. Under mpirun the processes
// have met by then, so that all hear of one that cannot read it.
absl::Status launchRanks(absl::FunctionRef<absl::StatusOr<const program::Program*>()> read,
                         std::optional<Clock::duration> timeout,
                         absl::FunctionRef<absl::Status(const Membership&)> work);

}  // namespace meshwright
