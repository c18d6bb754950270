// Gathers the ranks' results into one report per step, without making them keep in step.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/program/program.pb.h"
#include "runtime/session/step_report.h"
#include "runtime/support/first_error.h"

namespace meshwright {

// The last rank to finish a step reports it. A rank waits only when it is several steps ahead.
class StepBoard {
 public:
  StepBoard(const program::Program& program, int localRanks, bool spin, const FirstError& failure);

  // Between runs. `metricTensors` are the metrics to report, as indices in Program.tensors.
  void begin(int64_t firstStep, std::span<const int> metricTensors);
  // Each local rank posts each step, in order, with the values of the metrics that it owns.
  absl::Status post(int64_t step, std::span<const int> tensors, std::span<const double> values,
                    StepObserver observer);
  // Returns when all steps before `step` have been reported, or there is a failure.
  void awaitReportsBefore(int64_t step);
  // To be called when the failure has been set.
  void wake() { changes_.notify(); }

 private:
  static constexpr int64_t kRows = 8;

  struct alignas(64) Row {
    std::atomic<int> posts = 0;
    std::vector<Metric> metrics;
  };

  const program::Program& program_;
  const int localRanks_;
  const FirstError& failure_;
  std::vector<int> metricTensors_;
  std::array<Row, kRows> rows_;
  std::atomic<int64_t> nextReport_ = 0;
  WaitPoint changes_;
};

}  // namespace meshwright
