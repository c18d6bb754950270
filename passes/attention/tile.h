// Which attention stays whole, for an instruction that never stores its scores.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// On an `nn.attention`: ranks share out its keys or its features, which only its definition can
/// do.
inline constexpr StringLiteral kSplitWithinHeadsAttr = "nn.split_within_heads";

/// Finds the attention that is spelled out, such as with dropout between the softmax and the
/// values.
LogicalResult findAttention(ModuleOp module);

}  // namespace meshwright
