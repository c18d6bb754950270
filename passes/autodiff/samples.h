// Proves that a sweep treats the samples of a batch one by one.
#pragma once

#include "passes/autodiff/sweep.h"

namespace meshwright {

/// Whether each sample of `target` depends on the same sample of `variable` alone, by the factor
/// rules of the ops that `sweep` has between them. Both have their first `batchDims` for samples.
bool keepsSamplesApart(const Sweep& sweep, Value variable, Value target, int64_t batchDims);

/// Whether no op of `sweep` has an infinite slope at a finite value, as a square root has, or gives
/// another type. The two modes would meet such a slope with zeros, or round, in different places.
bool suitsBothModes(const Sweep& sweep, Value variable);

}  // namespace meshwright
