// What an import gives, and the steps that are the same for every format.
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

/// Adds `@main` to an empty module, and returns its block.
Block& beginModel(ModuleOp module);
/// Ends that block, simplifies the model, recognizes its composites and verifies it.
LogicalResult finishModel(ModuleOp module);

/// Null for a type that nn lacks.
Type elementTypeOf(MLIRContext* context, program::DataType type);

/// `"blocks.0.up"(fused<{classes = [...], node = "n", scopes = [...]}>[source])`. `scopes` are the
/// paths of the layers around the node, outermost first.
Location nodeLocation(Location source, StringRef node, ArrayRef<std::string> scopes,
                      ArrayRef<std::string> classes);

}  // namespace meshwright
