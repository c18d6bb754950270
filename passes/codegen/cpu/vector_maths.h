// Float32 functions that would otherwise call libm for each lane.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// Sine, cosine and log1p, good to a few ulps. The last is left in terms of `math.log`.
void expandVectorMaths(ModuleOp kernels);

}  // namespace meshwright
