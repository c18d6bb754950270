#include "tools/run/step_log.h"

#include <unistd.h>

#include <tuple>

#include "absl/strings/str_cat.h"
#include "runtime/support/json_text.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

using namespace std::chrono_literals;

StepLog::StepLog(LogOptions options)
    : options_(std::move(options)),
      // Metrics that go to the terminal would break into the progress line.
      progress_(options_.lastStep, options_.work, !isStream(options_.metrics)),
      previousEnd_(Clock::now()) {}

absl::Status StepLog::record(const StepReport& report, bool isEvaluated) {
  const double milliseconds =
      std::chrono::duration<double, std::milli>(report.end - previousEnd_).count();
  previousEnd_ = report.end;
  progress_.update(report);
  if (options_.metrics.empty() && options_.tensorboard.empty()) return absl::OkStatus();

  scalars_.assign(report.metrics.begin(), report.metrics.end());
  scalars_.push_back({"step_ms", milliseconds});
  if (!options_.metrics.empty()) {
    absl::StrAppend(&line_, "{\"step\": ", report.step);
    appendToLine(scalars_);
    if (!isEvaluated) endLine();
  }
  if (!options_.tensorboard.empty() && !events_) {
    MW_ASSIGN_OR_RETURN(events_, EventFile::create(options_.tensorboard, report.step));
  }
  if (events_) events_->add(report.step, scalars_);
  if (report.end < nextFlush_) return absl::OkStatus();
  nextFlush_ = report.end + 20ms;
  return flush();
}

absl::Status StepLog::recordEvaluation(int64_t step, std::span<const Metric> metrics) {
  progress_.say(absl::StrCat("step ", step, "/", options_.lastStep, formatMetrics(metrics), "\n"));
  // A run of no steps has no line to join.
  if (line_.empty() && !options_.metrics.empty()) line_ = absl::StrCat("{\"step\": ", step);
  if (!line_.empty()) appendToLine(metrics);
  endLine();
  if (events_) events_->add(step, metrics);
  return flush();
}

void StepLog::appendToLine(std::span<const Metric> metrics) {
  for (const Metric& metric : metrics) {
    absl::StrAppend(&line_, ", ", jsonString(metric.name), ": ");
    appendJsonNumber(line_, metric.value);
  }
}

void StepLog::endLine() {
  if (!line_.empty()) absl::StrAppend(&unwritten_, line_, "}\n");
  line_.clear();
}

absl::Status StepLog::pause() {
  progress_.close();
  return flush();
}

absl::Status StepLog::finish(bool succeeded) {
  endLine();
  MW_RETURN_IF_ERROR(pause());
  // A run of no steps leaves an empty file.
  return succeeded && !options_.metrics.empty() ? flushMetrics() : absl::OkStatus();
}

absl::Status StepLog::flush() {
  absl::Status status = unwritten_.empty() ? absl::OkStatus() : flushMetrics();
  if (events_) status.Update(events_->flush());
  return status;
}

absl::Status StepLog::flushMetrics() {
  const std::string& path = options_.metrics;
  if (!metricsFile_.isOpen()) {
    MW_ASSIGN_OR_RETURN(metricsFile_, openForWriting(path));
  }
  absl::Status status = metricsFile_.write(asBytes(unwritten_), path);
  if (status.ok()) {
    bytesWritten_ += std::ssize(unwritten_);
  } else if (!isStream(path)) {
    // A full disk leaves no half line.
    std::ignore = ftruncate(metricsFile_.get(), bytesWritten_);
  }
  unwritten_.clear();
  return status;
}

}  // namespace meshwright
