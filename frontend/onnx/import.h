// Reads an ONNX model into the nn dialect. docs/import.md says what is accepted.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dialects/mlir.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

struct ImportedModel {
  /// Holds `func.func @main()`, simplified and verified.
  OwningOpRef<ModuleOp> module;
  /// The first values of the module's parameters and buffers, by label.
  TensorSet weights;
};

/// Shapes of inputs by name, which bind symbolic dimensions.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

/// Errors and warnings are diagnostics on `context`.
FailureOr<ImportedModel> importOnnx(MLIRContext& context, const std::string& path,
                                    const InputShapes& shapes);

}  // namespace meshwright
