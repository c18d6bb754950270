// Tells the user about each step: in the metrics file, in TensorBoard's, and on standard error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "runtime/io/file.h"
#include "runtime/metrics/event_file.h"
#include "tools/run/progress_line.h"

namespace meshwright {

struct LogOptions {
  // With an empty name, that file or folder is not written.
  std::string metrics, tensorboard;
  int64_t lastStep = 0;
  StepWork work;
};

class StepLog {
 public:
  // The first step is timed from now.
  explicit StepLog(LogOptions options);

  // Keeps the lines that an earlier run has written up to `step`, and drops the rest. `isEvaluated`
  // is as for record(), and drops that step's evaluation too.
  absl::Status carryOn(int64_t step, bool isEvaluated);
  // If an evaluation follows the step, its line waits for recordEvaluation() or finish().
  absl::Status record(const StepReport& report, bool isEvaluated);
  absl::Status recordEvaluation(int64_t step, std::span<const Metric> metrics);
  // Writes all steps so far, so that a checkpoint is never ahead of the file.
  absl::Status secure();
  // Writes the lines that are whole, and lets others write to the terminal.
  absl::Status pause();
  // Writes what is left. After a failure, the files are made only if some step succeeded.
  absl::Status finish(bool succeeded);

  ProgressLine& progress() { return progress_; }

 private:
  void appendToLine(std::span<const Metric> metrics);
  void endLine();
  absl::Status flush();
  absl::Status flushMetrics();

  const LogOptions options_;
  ProgressLine progress_;
  FileDescriptor metricsFile_;
  int64_t bytesWritten_ = 0;
  std::string line_;
  std::string unwritten_;  // Whole lines, held back so that quick steps make no system call.
  std::optional<EventFile> events_;
  std::vector<Metric> scalars_;
  Clock::time_point previousEnd_;
  Clock::time_point nextFlush_;
};

}  // namespace meshwright
