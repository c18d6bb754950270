// What dist-run's command line asks for.
#pragma once

#include <string>
#include <vector>

#include "runtime/session/session.h"
#include "tools/run/command_line.h"
#include "tools/run/data_request.h"
#include "tools/run/debug_request.h"
#include "tools/run/step_loop.h"

namespace meshwright {

extern const Tool kDistRun;

struct Request : StepRequest {
  static absl::StatusOr<Request> parse(const CommandLine& line);

  DataRequest data;
  DebugRequest debug;
  std::string program, load, outputs, metrics, tensorboard, trace, profile, save;
  std::vector<std::string> replay;  // The command that takes the same steps, but for --load.
  bool resumes = false;
  bool printsProfile = false;
  int64_t keep = 0;
  SessionOptions session;
};

}  // namespace meshwright
