#include "tools/run/step_log.h"

#include <unistd.h>

#include <cstdio>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/support/json_text.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

using namespace std::chrono_literals;

StepLog::StepLog(std::string metricsPath, int64_t lastStep)
    : metricsPath_(std::move(metricsPath)),
      lastStep_(lastStep),
      // Metrics that go to the terminal would break into the progress line.
      onTerminal_(isatty(STDERR_FILENO) != 0 && !isStream(metricsPath_)),
      previousEnd_(Clock::now()) {}

absl::Status StepLog::record(const StepReport& report) {
  const double milliseconds =
      std::chrono::duration<double, std::milli>(report.end - previousEnd_).count();
  previousEnd_ = report.end;
  if (report.end >= nextProgress_ || report.step == lastStep_) showProgress(report, milliseconds);
  if (metricsPath_.empty()) return absl::OkStatus();

  absl::StrAppend(&unwritten_, "{\"step\": ", report.step);
  for (const Metric& metric : report.metrics) {
    absl::StrAppend(&unwritten_, ", ", jsonString(metric.name), ": ");
    appendJsonNumber(unwritten_, metric.value);
  }
  unwritten_ += ", \"step_ms\": ";
  appendJsonNumber(unwritten_, milliseconds);
  unwritten_ += "}\n";
  if (report.end < nextFlush_) return absl::OkStatus();
  nextFlush_ = report.end + 20ms;
  return flushMetrics();
}

absl::Status StepLog::finish(bool succeeded) {
  if (lineIsOpen_) std::fputc('\n', stderr);
  lineIsOpen_ = false;
  if (metricsPath_.empty() || (!succeeded && unwritten_.empty())) return absl::OkStatus();
  return flushMetrics();
}

absl::Status StepLog::flushMetrics() {
  if (!metricsFile_.isOpen()) {
    MW_ASSIGN_OR_RETURN(metricsFile_, openForWriting(metricsPath_));
  }
  absl::Status status = metricsFile_.write(asBytes(unwritten_), metricsPath_);
  if (status.ok()) {
    bytesWritten_ += std::ssize(unwritten_);
  } else if (!isStream(metricsPath_)) {
    // A full disk leaves no half line.
    std::ignore = ftruncate(metricsFile_.get(), bytesWritten_);
  }
  unwritten_.clear();
  return status;
}

void StepLog::showProgress(const StepReport& report, double milliseconds) {
  nextProgress_ = report.end + (onTerminal_ ? 100ms : 1000ms);
  std::string line = absl::StrFormat("step %d/%d", report.step, lastStep_);
  for (const Metric& metric : report.metrics) {
    absl::StrAppendFormat(&line, "  %s %.6g", metric.name, metric.value);
  }
  absl::StrAppendFormat(&line, "  %.*f ms", milliseconds < 10 ? 3 : 1, milliseconds);
  constexpr std::string_view kEraseToEndOfLine = "\x1b[K";
  line = onTerminal_ ? absl::StrCat("\r", line, kEraseToEndOfLine) : line + "\n";
  std::fputs(line.c_str(), stderr);
  lineIsOpen_ = onTerminal_;
}

}  // namespace meshwright
