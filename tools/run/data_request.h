// dist-run's --data, --shuffle and --last-batch.
#pragma once

#include "runtime/executor/dataset.h"
#include "tools/run/command_line.h"

namespace meshwright {

struct DataRequest {
  static absl::StatusOr<DataRequest> parse(const CommandLine& line);

  // With `tells`, it notes what becomes of rows that fill no batch.
  absl::StatusOr<Dataset> bind(const program::Program& program, bool tells) const;

  std::vector<std::string> paths;
  DataOptions options;
};

}  // namespace meshwright
