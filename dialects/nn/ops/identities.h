// Identities of arithmetic that are exact in floating point, but for the sign of a zero. Each gives
// null, having built nothing, where none applies.
#pragma once

#include "dialects/nn/builder.h"

namespace meshwright::nn {

/// Whether every element is known to be one of 1, 2, 3, ...
bool isNaturalNumber(Value tensor);

/// What `x` is the negative of.
Tensor negated(Tensor x);
Tensor simplerSum(Tensor a, Tensor b);
Tensor simplerDifference(Tensor a, Tensor b);
Tensor simplerProduct(Tensor a, Tensor b);
Tensor simplerConversion(Tensor x, RankedTensorType to);

}  // namespace meshwright::nn
