#include "runtime/session/step_board.h"

#include <algorithm>

#include "runtime/comm/activity.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

StepBoard::StepBoard(const program::Program& program, Transport& transport, bool spin)
    : program_(program), transport_(transport), posters_(transport.worldSize()), changes_(spin) {}

void StepBoard::begin(int64_t firstStep, std::span<const int> metricTensors) {
  nextReport_ = firstStep;
  for (Poster& poster : posters_) poster.nextStep = firstStep;
  metricTensors_.assign(metricTensors.begin(), metricTensors.end());
  for (Row& row : rows_) {
    row.metrics.clear();
    for (int tensor : metricTensors) row.metrics.push_back({program_.tensors(tensor).name()});
  }
}

absl::Status StepBoard::post(int rank, int64_t step, std::span<const int> tensors,
                             std::span<const double> values, StepObserver observer) {
  MW_RETURN_IF_ERROR(awaitReportsBefore(rank, step - kRows + 1));
  Row& row = rows_[step % kRows];
  for (size_t index = 0; index < tensors.size(); ++index) {
    const auto column = std::ranges::find(metricTensors_, tensors[index]);
    if (column == metricTensors_.end()) continue;
    row.metrics[column - metricTensors_.begin()].value = values[index];
  }
  if (++row.posts == std::ssize(posters_)) {
    // The next step cannot be reported meanwhile, since this rank has yet to post it.
    row.posts = 0;
    MW_RETURN_IF_ERROR(observer({step, Clock::now(), row.metrics}));
    nextReport_ = step + 1;
    changes_.notify();
  }
  posters_[rank].nextStep.store(step + 1, std::memory_order_relaxed);
  return absl::OkStatus();
}

absl::Status StepBoard::awaitReportsBefore(int rank, int64_t step) {
  const auto isReported = [&] { return nextReport_ >= step; };
  if (isReported()) return transport_.poll();
  const auto listLate = [&](Sighting& seen) {
    for (int other = 0; other < std::ssize(posters_) && !isReported(); ++other) {
      if (posters_[other].nextStep <= nextReport_) seen.awaited.push_back(other);
    }
  };
  const Activity::Scope waiting(transport_.activityOf(rank), "reporting the metrics", listLate);
  // How soon it hears of a failure.
  constexpr Clock::duration kNap = std::chrono::milliseconds(50);
  while (!changes_.await(isReported, kNap)) MW_RETURN_IF_ERROR(transport_.poll());
  return transport_.poll();
}

}  // namespace meshwright
