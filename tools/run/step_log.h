// Tells the user about each step: in the metrics file, and on standard error.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "runtime/io/file.h"
#include "runtime/session/step_report.h"

namespace meshwright {

class StepLog {
 public:
  // With an empty `metricsPath` no file is written. The first step is timed from now.
  StepLog(std::string metricsPath, int64_t lastStep);

  absl::Status record(const StepReport& report);
  // Writes what is left. After a failure, the file is made only if some step succeeded.
  absl::Status finish(bool succeeded);

 private:
  absl::Status flushMetrics();
  void showProgress(const StepReport& report, double milliseconds);

  const std::string metricsPath_;
  const int64_t lastStep_;
  const bool onTerminal_;
  FileDescriptor metricsFile_;
  int64_t bytesWritten_ = 0;
  std::string unwritten_;  // Whole lines, held back so that quick steps make no system call.
  Clock::time_point previousEnd_;
  Clock::time_point nextFlush_;
  Clock::time_point nextProgress_;
  bool lineIsOpen_ = false;
};

}  // namespace meshwright
