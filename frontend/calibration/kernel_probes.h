// Small models that the compiler compiles, to time its kernels and an empty step.
#pragma once

#include "frontend/calibration/workbench.h"
#include "passes/planner/cluster/cost_model.h"

namespace meshwright::planner {

struct KernelProbes {
  /// The bytes of each of the three operands of `sum`.
  static constexpr uint64_t kSumBytes = 8 << 10;

  program::Program program;
  Probe sum;      // Bound by memory.
  Probe trivial;  // Nothing but a launch.
  /// What models usually compute, and one kernel that calls the maths library.
  std::vector<std::pair<Probe, Arithmetic>> computing;
};

absl::StatusOr<KernelProbes> compileKernelProbes();

/// What the runtime spends on a step of `ranks` ranks that compute nothing.
absl::StatusOr<double> timeEmptyStep(int ranks);

}  // namespace meshwright::planner
