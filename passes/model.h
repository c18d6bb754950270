// What passes on the global program assume of a module.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

inline constexpr StringLiteral kMainFunction = "main";
inline constexpr StringLiteral kEvalFunction = "eval";
inline constexpr StringLiteral kLossMetric = "loss";

/// The body of `@main`. Null, with an error, unless the module is a well-formed model.
Block* modelBody(ModuleOp module);

/// The one mesh that the module's attributes name, or a single rank if they name none. Null, with
/// an error, if they name several.
dist::MeshAttr meshOf(ModuleOp module);

/// A snapshot, for loops that add and erase ops.
SmallVector<Operation*> opsOf(Block& block);

/// Erases pure ops whose results nobody uses.
void eraseDeadOps(Block& block);

}  // namespace meshwright
