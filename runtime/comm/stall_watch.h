// The thread that keeps the timeout. No wait has a timer of its own, since a rank that waits cannot
// tell a slow peer from a stalled one, or from one that waits in its turn.
#pragma once

#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "runtime/comm/activity.h"

namespace meshwright {

// A thread cannot be stopped, so if a rank does not come back from an operation though its run has
// failed, only the end of the process helps. `end` does that, on the watch's thread. Without one,
// the call that runs the rank returns when the rank does.
using LastResort = void (*)(const absl::Status& failure);
void setLastResort(LastResort end);

class StallWatch {
 public:
  // Gets the local ranks, and the time since its last call without any for which the process was
  // suspended. It fails the run if need be, and returns the run's failure.
  using Judge = std::function<absl::Status(std::span<const Sighting>, Clock::duration elapsed)>;

  // Of the looks, for a run of that many processes.
  static Clock::duration periodFor(Clock::duration timeout, int processes);

  absl::Status start(std::span<const Activity> ranks, Clock::duration timeout,
                     Clock::duration period, Judge judge);
  void stop() { thread_ = {}; }

 private:
  std::jthread thread_;
};

}  // namespace meshwright
