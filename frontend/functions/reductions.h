// Reductions, norms and running sums.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// What a reduction spans.
struct Over {
  /// Without a list, all dimensions.
  std::optional<Shape> axes;
  bool keepDims = false;
};

/// `name` is sum, prod, mean, amax, amin, logsumexp, any or all. Ties in amax and amin share the
/// gradient. Sums and products of booleans are int64.
Result reduction(StringRef name, Tensor x, const Over& over);

/// Divides by the count less `correction`.
Result variance(Tensor x, const Over& over, double correction = 1);
Result standardDeviation(Tensor x, const Over& over, double correction = 1);
/// The vector norm for any `p`: 0 counts what is not zero, and the infinities give the extremes.
Result norm(Tensor x, double p, const Over& over);

Result cumulativeSum(Tensor x, int64_t axis, bool exclusive = false, bool backward = false);

}  // namespace meshwright::fn
