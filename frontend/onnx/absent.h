// Initializers of which a model has only the shapes.
#pragma once

#include "dialects/mlir.h"
#include "frontend/onnx/model_file.h"

namespace meshwright::onnx_import {

/// An export without its parameters lists them among its inputs. This makes absent initializers of
/// those, and fails if it has left them out altogether.
absl::Status declareStateAmongInputs(ModelFile& file);

/// Marks the initializers whose external data is missing as absent, if that `isIntended` or is
/// likely to be. Otherwise reading one fails.
void allowMissingData(ModelFile& file, MLIRContext* context, bool isIntended);

}  // namespace meshwright::onnx_import
