// dist-run's --check, --check-tolerance and --find-nan.
#pragma once

#include <string>

#include "runtime/debug/variant.h"
#include "tools/run/data_request.h"

namespace meshwright {

struct DebugRequest {
  static absl::StatusOr<DebugRequest> parse(const CommandLine& line);

  // Fails unless the program is one of which the variants that are asked for can be made.
  absl::Status checkProgram(const std::string& path, const ProgramFile& file) const;
  // The checkpoint from which --find-nan starts: of a folder, the latest that is early enough.
  std::string startFor(const std::string& load) const;

  bool checks = false;
  double slack = 1;
  int64_t nanStep = 0;  // 0 if no step is named.
  bool watchesLoss = true;
};

// Variants come from the dist-compile that lies beside this tool. `order` is where `data` has been
// made to start.
VariantSource variantsOf(const std::string& program, const DataRequest& data,
                         const std::optional<DataOrder>& order, const BackendOptions& backend);

}  // namespace meshwright
