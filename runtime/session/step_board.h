// Gathers the ranks' results into one report per step, without making them keep in step.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/program/program.pb.h"
#include "runtime/session/step_report.h"

namespace meshwright {

// The last rank to finish a step reports it. A rank waits only when it is several steps ahead.
class StepBoard {
 public:
  // For a transport whose ranks are all in this process.
  StepBoard(const program::Program& program, Transport& transport, bool spin);

  // Between runs. `metricTensors` are the metrics to report, as indices in Program.tensors.
  void begin(int64_t firstStep, std::span<const int> metricTensors);
  // Each rank posts each step, in order, with the values of the metrics that it owns.
  absl::Status post(int rank, int64_t step, std::span<const int> tensors,
                    std::span<const double> values, StepObserver observer);
  // Returns when all steps before `step` have been reported, or the transport has failed.
  absl::Status awaitReportsBefore(int rank, int64_t step);

 private:
  static constexpr int64_t kRows = 8;

  struct alignas(64) Row {
    std::atomic<int> posts = 0;
    std::vector<Metric> metrics;
  };

  struct alignas(64) Poster {
    std::atomic<int64_t> nextStep = 0;
  };

  const program::Program& program_;
  Transport& transport_;
  std::vector<Poster> posters_;  // By rank.
  std::vector<int> metricTensors_;
  std::array<Row, kRows> rows_;
  std::atomic<int64_t> nextReport_ = 0;
  WaitPoint changes_;
};

}  // namespace meshwright
