// dist-run's --data, --shuffle and --last-batch.
#pragma once

#include "runtime/executor/dataset.h"
#include "runtime/session/session.h"
#include "tools/run/command_line.h"

namespace meshwright {

struct DataRequest {
  static absl::StatusOr<DataRequest> parse(const CommandLine& line);

  // With `processes`, all of which call it, it checks that they have the same data, and notes what
  // becomes of rows that fill no batch.
  absl::StatusOr<Dataset> bind(const program::Program& program, ProcessGroup* processes) const;

  // Takes the seed of the run that is carried on, unless --shuffle names one.
  void inheritSeed(const DataOrder& earlier, bool tells);
  // Makes `data` go on from the row that `progress` has reached, and records the order there.
  void carryOn(Progress& progress, Dataset& data, bool tells) const;

  std::vector<std::string> paths;
  DataOptions options;
  bool namesOrder = false;
};

}  // namespace meshwright
