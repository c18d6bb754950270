// Runs dist-run's steps, with the saves, evaluations and signals that come between them.
#pragma once

#include <cstdint>

#include "runtime/checkpoint/writer.h"
#include "runtime/debug/checker.h"
#include "tools/run/held_out.h"
#include "tools/run/loss_watch.h"
#include "tools/run/step_log.h"

namespace meshwright {

struct StepRequest {
  StepKind kind = StepKind::kTrain;
  int64_t steps = 1;
  int64_t saveEvery = 0;
  bool snapshots = true;
  HeldOutRequest heldOut;
};

// What a run has beside its steps. Any of them may be null.
struct StepCompanions {
  CheckpointWriter* writer = nullptr;
  const HeldOut* heldOut = nullptr;
  Checker* checker = nullptr;
};

class StepLoop {
 public:
  // From now on a signal ends the run only after a step, so that no file is cut short.
  StepLoop(const StepRequest& request, Session& session, const StepCompanions& companions);

  // Before run(), after --resume: takes up the metrics, and any evaluation of the loaded step.
  absl::Status carryOn(StepLog& log);
  // Leaves the last step's save and evaluation to the caller. If the run trains and saves, SIGTERM
  // and SIGUSR1 make it succeed early, after the same step on all ranks. `watch` may be null.
  absl::Status run(const Dataset& data, StepLog& log, LossWatch* watch);
  bool hasEndedEarly() const { return hasEndedEarly_; }
  absl::Status evaluate(StepLog& log);

 private:
  absl::Status runTurns(const Dataset& data, StepLog& log, StepObserver observer);
  absl::Status evaluateBetweenSteps(StepLog& log);
  absl::Status endTurn(int64_t steps, Clock::duration time);
  absl::Status awaitCause(LossWatch* watch);

  const StepRequest request_;
  Session& session_;
  const StepCompanions companions_;
  const bool savesOnSignal_;
  int64_t turn_;  // How many steps the ranks take before they next confer.
  bool hasEndedEarly_ = false;
};

}  // namespace meshwright
