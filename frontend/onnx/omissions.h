// What an export has left out of a model, where the file shows it and the import cannot restore it.
#pragma once

#include "dialects/mlir.h"
#include "frontend/onnx/model_file.h"

namespace meshwright::onnx_import {

/// Warns of each sign that the model may not train as its original does.
void warnOfOmissions(const ModelFile& file, MLIRContext* context);

/// Fails if the outputs depend on a stored tensor that the original's `forward` updates.
LogicalResult checkUpdatedState(const ModelFile& file, MLIRContext* context);

}  // namespace meshwright::onnx_import
