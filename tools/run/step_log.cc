#include "tools/run/step_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <tuple>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "runtime/support/errors.h"
#include "runtime/support/json_text.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kLineStart = "{\"step\": ";
constexpr std::string_view kLineEnd = "}\n";

std::optional<int64_t> stepOfLine(std::string_view line) {
  int64_t step = 0;
  const bool isWhole = absl::ConsumePrefix(&line, kLineStart) && line.ends_with('}') &&
                       absl::SimpleAtoi(line.substr(0, line.find_first_of(",}")), &step);
  return isWhole ? std::optional(step) : std::nullopt;
}

}  // namespace

StepLog::StepLog(LogOptions options)
    : options_(std::move(options)),
      // Metrics that go to the terminal would break into the progress line.
      progress_(options_.lastStep, options_.work, !isStream(options_.metrics)),
      previousEnd_(Clock::now()) {}

absl::Status StepLog::carryOn(int64_t step, bool isEvaluated) {
  const std::string& path = options_.metrics;
  if (path.empty() || isStream(path)) return absl::OkStatus();
  std::ifstream earlier(path);
  if (!earlier && errno != ENOENT) return fileError("read", path);
  // A new file, since the earlier run may only be frozen, and write to its own when it wakes.
  MW_ASSIGN_OR_RETURN(AtomicFile copy, AtomicFile::create(path));
  constexpr size_t kChunkBytes = 1 << 20;
  std::string chunk;
  // A last line that lacks its end was cut short.
  for (std::string line; std::getline(earlier, line) && !earlier.eof();) {
    const std::optional<int64_t> own = stepOfLine(line);
    if (!own || *own > step) break;
    if (*own == step && isEvaluated) {
      line_ = line.substr(0, std::min(line.find(", \"eval_"), line.size() - 1));
      absl::StrAppend(&chunk, line_, kLineEnd);
      break;
    }
    bytesWritten_ += std::ssize(line) + 1;
    absl::StrAppend(&chunk, line, "\n");
    if (chunk.size() >= kChunkBytes) MW_RETURN_IF_ERROR(copy.write(std::exchange(chunk, {})));
  }
  MW_RETURN_IF_ERROR(copy.write(chunk));
  MW_RETURN_IF_ERROR(copy.commit());
  metricsFile_ = FileDescriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!metricsFile_.isOpen() || lseek(metricsFile_.get(), bytesWritten_, SEEK_SET) < 0) {
    return fileError("write", path);
  }
  return absl::OkStatus();
}

absl::Status StepLog::record(const StepReport& report, bool isEvaluated) {
  const double milliseconds =
      std::chrono::duration<double, std::milli>(report.end - previousEnd_).count();
  previousEnd_ = report.end;
  progress_.update(report);
  if (options_.metrics.empty() && options_.tensorboard.empty()) return absl::OkStatus();

  scalars_.assign(report.metrics.begin(), report.metrics.end());
  scalars_.push_back({"step_ms", milliseconds});
  if (!options_.metrics.empty()) {
    absl::StrAppend(&line_, kLineStart, report.step);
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
  if (line_.empty() && !options_.metrics.empty()) line_ = absl::StrCat(kLineStart, step);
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
  if (!line_.empty()) absl::StrAppend(&unwritten_, line_, kLineEnd);
  line_.clear();
}

absl::Status StepLog::secure() {
  MW_RETURN_IF_ERROR(flush());
  if (line_.empty() || isStream(options_.metrics)) return absl::OkStatus();
  // The line that waits for its evaluation will be written over this one, and be longer.
  const int64_t before = bytesWritten_;
  unwritten_ = absl::StrCat(line_, kLineEnd);
  MW_RETURN_IF_ERROR(flushMetrics());
  bytesWritten_ = lseek(metricsFile_.get(), before, SEEK_SET);
  return absl::OkStatus();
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
