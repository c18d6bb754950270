// What a parameter's past asks of the optimizer, when several programs take turns on one state.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// Adam corrects its bias by a count of the parameter's own updates, `NAME.step_0`. A parameter
/// that is updated and has this shares no bucket.
inline constexpr StringLiteral kOwnStepsAttr = "nn.own_steps";
/// The program holds the parameter's optimizer state, for checkpoints, even if it does not update
/// it. Then it holds such a count too.
inline constexpr StringLiteral kKeepsStateAttr = "nn.keeps_state";

}  // namespace meshwright
