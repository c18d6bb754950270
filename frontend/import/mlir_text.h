// Reads MLIR text that may come from anyone. MLIR's parser recurses and allocates as the text says.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// Refuses text that would exhaust the parser's stack or memory. `name` stands for its file.
LogicalResult checkMlirText(MLIRContext& context, StringRef text, StringRef name);

/// Checks and parses it. Null after an error.
OwningOpRef<ModuleOp> parseMlirText(MLIRContext& context, const std::string& text, StringRef name);

}  // namespace meshwright
