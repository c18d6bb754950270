// Models as files: ONNX, Paddle or MLIR text in, MLIR text out.
#pragma once

#include "frontend/onnx/import.h"
#include "frontend/plan/plan_file.h"

namespace meshwright {

/// The plan binds an imported model's symbolic dimensions. An `.mlir` file's weights are in the
/// file that its `nn.weights` names, relative to its own folder.
FailureOr<ImportedModel> readModel(MLIRContext& context, const std::string& path,
                                   const PlanFile& plan);

/// Writes the text to `path`, and the weights beside it as safetensors.
LogicalResult writeModel(ImportedModel& model, const std::string& path);

/// Reports a status that is not OK as an error.
LogicalResult check(MLIRContext& context, const absl::Status& status);

}  // namespace meshwright
