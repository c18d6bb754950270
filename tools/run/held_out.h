// dist-run's --eval-data, --eval-every and --eval-steps.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/session/session.h"
#include "tools/run/command_line.h"

namespace meshwright {

struct HeldOutRequest {
  static absl::StatusOr<HeldOutRequest> parse(const CommandLine& line);

  std::vector<std::string> paths;  // None if nothing is evaluated.
  int64_t every = 0;               // With 0, only after the last step.
  int64_t batches = 0;             // With 0, all that the data holds.
};

// Data that is evaluated between training steps, always from its first batch on.
class HeldOut {
 public:
  static absl::StatusOr<HeldOut> bind(const HeldOutRequest& request, Session& session);

  // The mean over the batches of each metric, as `eval_NAME`; only the first process gets them.
  // The session's state and progress stay as they are, but its outputs do not.
  absl::StatusOr<std::map<std::string, double>> evaluate(Session& session,
                                                         StepObserver observer) const;

 private:
  Dataset data_;
  int64_t batches_ = 0;
};

}  // namespace meshwright
