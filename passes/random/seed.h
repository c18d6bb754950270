// The number from which all of a model's random numbers follow.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// The module's `nn.seed`, or 0. Fails, with an error, if that is not an integer.
FailureOr<int64_t> seedOf(ModuleOp module);

}  // namespace meshwright
