// The IR after each pass, in numbered files that dist-opt reads.
#pragma once

#include "absl/status/status.h"
#include "dialects/mlir.h"
#include "mlir/Pass/PassManager.h"

namespace meshwright {

class IrDumps {
 public:
  /// With no folder, nothing is written.
  explicit IrDumps(std::string folder) : folder_(std::move(folder)) {}

  /// Dumps are never mixed with other files, so the folder must be new or empty.
  static absl::Status checkFolder(const std::string& folder);

  /// Writes the next file, such as 07-STEP.mlir. After a failure it writes no more.
  LogicalResult write(ModuleOp module, StringRef step);
  /// Writes a file after each pass that succeeds. `passes` does not outlive this.
  void watch(PassManager& passes);
  LogicalResult outcome() const { return outcome_; }

 private:
  std::string folder_;
  int written_ = 0;
  LogicalResult outcome_ = success();
};

}  // namespace meshwright
