// What an export has left out of a model, where the file shows it.
#pragma once

#include "dialects/mlir.h"
#include "frontend/onnx/model_file.h"

namespace meshwright::onnx_import {

/// Restores what can be. The rest gets a warning, and is listed in `module` for the plan to judge.
LogicalResult makeUpForOmissions(ModelFile& file, ModuleOp module);

/// Fails if the outputs depend on a stored tensor that the original's `forward` updates, and `body`
/// does not.
LogicalResult checkUpdatedState(const ModelFile& file, Block& body);

}  // namespace meshwright::onnx_import
