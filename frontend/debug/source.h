// Keeps in a program file what it was compiled from, so that variants of it can be made later.
#pragma once

#include "frontend/model_file.h"
#include "runtime/program/program_file.h"

namespace meshwright {

/// A model as it is before any plan is applied, without its weights.
class ModelSnapshot {
 public:
  explicit ModelSnapshot(ModuleOp module);

  /// Adds the model and the plan to a program's weights. The plan is spelled out from what
  /// `lowered` shows, so that equal plans still give equal files.
  absl::Status attachTo(TensorSet& weights, ModuleOp lowered, const plan::Plan& plan) const;

 private:
  std::string text_;
  bool hasSeveralMeshes_ = false;
  bool hasOwnLoss_ = false;
};

struct ProgramSource {
  ImportedModel model;
  PlanFile plan;
};

FailureOr<ProgramSource> readSource(MLIRContext& context, const ProgramFile& file);

}  // namespace meshwright
