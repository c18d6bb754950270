// Gathers the results of ranks that are processes into one report per step, in the first process.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/comm/process_group.h"
#include "runtime/program/program.pb.h"
#include "runtime/session/step_report.h"

namespace meshwright {

struct OwnedMetric {
  int64_t tensor = 0;  // In Program.tensors.
  double value = 0;
};

// Each process calls it for each step, with the metrics that it owns or the step's failure. A step
// is reported once it has succeeded everywhere, and a failure or an observer's error ends the run
// only after the sound steps have been reported. The other processes' observers get no metrics.
absl::Status relayStep(ProcessGroup& processes, const program::Program& program, int64_t step,
                       const absl::Status& failure, std::span<const OwnedMetric> metrics,
                       StepObserver observer);

}  // namespace meshwright
