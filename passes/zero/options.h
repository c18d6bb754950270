// The partition of state that a module asks for.
#pragma once

#include "dialects/mlir.h"
#include "passes/zero/zero.pb.h"

namespace meshwright {

/// The module's attribute that holds the text of a plan's `zero` message.
inline constexpr StringLiteral kZeroAttr = "nn.zero";
/// The one that holds where the plan says so.
inline constexpr StringLiteral kZeroPlaceAttr = "nn.zero_place";

/// Stage 0 if the module has none. Fails, with an error, if a setting is out of range.
FailureOr<plan::Zero> zeroOf(ModuleOp module);
void setZero(ModuleOp module, const plan::Zero& options);
Location placeOfZero(ModuleOp module);

}  // namespace meshwright
