// Notices the first loss that is not finite, and has another dist-run look for the cause.
//
// By then the step has overwritten the weights that it read, and keeping a copy would slow every
// healthy step. But runs repeat, so the other one goes through the steps again. This one carries on
// meanwhile, and nothing that happens to the other can harm it.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/run/child_process.h"
#include "tools/run/progress_line.h"

namespace meshwright {

struct ReplayPlan {
  std::vector<std::string> command;  // Repeats this run, but for --load and --find-nan.
  std::string program;
  std::string load;
  std::string save;
  int64_t saveEvery = 0;
  bool savesOverStart = false;
  int64_t stepsBefore = 0;  // Those that led to the state at this run's start.
  std::string obstacle;     // Why it cannot be repeated, if so.
};

class LossWatch {
 public:
  // The run is timed from now.
  LossWatch(ReplayPlan plan, ProgressLine& line);

  void observe(const StepReport& report);
  // Waits for a search that is under way, or stops it once `givesUp`.
  void finish(absl::FunctionRef<bool()> givesUp);

 private:
  void begin(const StepReport& report, double loss);
  void end(const absl::StatusOr<std::string>& answer);

  const ReplayPlan plan_;
  ProgressLine& line_;
  const Clock::time_point start_;
  const std::filesystem::file_time_type compiledAt_;
  bool hasSeenOne_ = false;
  std::vector<std::string> command_;
  std::unique_ptr<ChildProcess> search_;
};

}  // namespace meshwright
