#include "runtime/session/step_board.h"

#include <algorithm>

#include "runtime/support/status_macros.h"

namespace meshwright {

StepBoard::StepBoard(const program::Program& program, int localRanks, bool spin,
                     const FirstError& failure)
    : program_(program), localRanks_(localRanks), failure_(failure), changes_(spin) {}

void StepBoard::begin(int64_t firstStep, std::span<const int> metricTensors) {
  nextReport_ = firstStep;
  metricTensors_.assign(metricTensors.begin(), metricTensors.end());
  for (Row& row : rows_) {
    row.metrics.clear();
    for (int tensor : metricTensors) row.metrics.push_back({program_.tensors(tensor).name()});
  }
}

absl::Status StepBoard::post(int64_t step, std::span<const int> tensors,
                             std::span<const double> values, StepObserver observer) {
  awaitReportsBefore(step - kRows + 1);
  MW_RETURN_IF_ERROR(failure_.status());
  Row& row = rows_[step % kRows];
  for (size_t index = 0; index < tensors.size(); ++index) {
    const auto column = std::ranges::find(metricTensors_, tensors[index]);
    if (column == metricTensors_.end()) continue;
    row.metrics[column - metricTensors_.begin()].value = values[index];
  }
  if (++row.posts < localRanks_) return absl::OkStatus();

  // The next step cannot be reported meanwhile, since this rank has yet to post it.
  row.posts = 0;
  MW_RETURN_IF_ERROR(observer({step, Clock::now(), row.metrics}));
  nextReport_ = step + 1;
  changes_.notify();
  return absl::OkStatus();
}

void StepBoard::awaitReportsBefore(int64_t step) {
  changes_.await([&] { return nextReport_ >= step || failure_.isSet(); });
}

}  // namespace meshwright
