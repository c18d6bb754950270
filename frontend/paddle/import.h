// Reads a model that paddle.jit.save wrote into the nn dialect. docs/paddle.md says what is read.
#pragma once

#include "frontend/import/imported_model.h"

namespace meshwright {

/// Marks a module that infers, as under `dist-run --eval`, unless it is given an optimizer.
inline constexpr StringLiteral kInfersByDefaultAttr = "nn.infers_by_default";

/// `programFile` is a .json or a .pdmodel. Errors and warnings are diagnostics on `context`.
FailureOr<ImportedModel> importPaddle(MLIRContext& context, const std::string& programFile,
                                      const InputShapes& shapes);

}  // namespace meshwright
