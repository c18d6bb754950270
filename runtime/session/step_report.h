// What a session tells its user after each step.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

struct Metric {
  std::string_view name;
  double value = 0;
};

struct StepReport {
  int64_t step = 0;       // Counts from 1, over all runs that led to this state.
  Clock::time_point end;  // When the last local rank finished it.
  std::span<const Metric> metrics;
};

// Called in the order of the steps, from the thread of any rank. An error stops the run.
using StepObserver = absl::FunctionRef<absl::Status(const StepReport&)>;

}  // namespace meshwright
