// Runs dist-run's steps, with the saves and the signals that come between them.
#pragma once

#include <cstdint>

#include "runtime/checkpoint/writer.h"
#include "tools/run/step_log.h"

namespace meshwright {

struct StepRequest {
  StepKind kind = StepKind::kTrain;
  int64_t steps = 1;
  int64_t saveEvery = 0;
  bool snapshots = true;
};

class StepLoop {
 public:
  // From now on a signal ends the run only after a step, so that no file is cut short. `writer` is
  // null if nothing is saved.
  StepLoop(const StepRequest& request, Session& session, CheckpointWriter* writer);

  // Leaves the last step's save to the caller. If the run trains and saves, SIGTERM and SIGUSR1
  // make it succeed early, after the same step on all ranks.
  absl::Status run(const Dataset& data, StepLog& log);
  bool hasEndedEarly() const { return hasEndedEarly_; }

 private:
  absl::Status endTurn(int64_t steps, Clock::duration time);

  const StepRequest request_;
  Session& session_;
  CheckpointWriter* const writer_;
  const bool savesOnSignal_;
  int64_t turn_;  // How many steps the ranks take before they next confer.
  bool hasEndedEarly_ = false;
};

}  // namespace meshwright
