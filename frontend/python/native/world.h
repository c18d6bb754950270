// The processes that a launcher started with one script.
#pragma once

#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/launch/launch.h"

namespace meshwright::python {

class World {
 public:
  static World& instance();

  const Launch& launch() const { return membership_.launch; }
  /// Connects the processes on the first call.
  const Membership& join(bool isForGpus, Clock::duration timeout);
  /// Before the script ends. A `failure` that is not empty stops the other processes.
  void leave(const std::string& failure);
  void close();

 private:
  World();

  Membership membership_;
  bool hasJoined_ = false;
};

/// Waits for the others, and fails unless all are about to do `action`. Without this check a
/// script that calls something in one process alone would hang.
void meet(ProcessGroup& processes, const std::string& action);

using NoteJudge = absl::FunctionRef<absl::Status(std::span<const std::string> byProcess)>;
/// Likewise, and with no further message the first process has `judge` read each one's `note`. If
/// it objects, all fail alike and can go on.
void meet(ProcessGroup& processes, const std::string& action, const std::string& note,
          NoteJudge judge);

inline Clock::duration toDuration(double seconds) {
  return std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(std::min(seconds, 1e9)));
}

}  // namespace meshwright::python
