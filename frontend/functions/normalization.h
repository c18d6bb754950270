// Normalizations. A null `weight` or `bias` is left out.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// x / max(norm, epsilon) along `axis`.
Result normalize(Tensor x, double p, int64_t axis, double epsilon);

/// These span the dimensions from `axis` on. `weight` and `bias` broadcast to `x`.
Result layerNorm(Tensor x, int64_t axis, Tensor weight, Tensor bias, double epsilon);
Result rmsNorm(Tensor x, int64_t axis, Tensor weight, double epsilon);

/// `x` is [batch, channels, ...], and the other tensors have a value per channel.
Result groupNorm(Tensor x, int64_t groups, Tensor weight, Tensor bias, double epsilon);
/// Normalizes with the given statistics, through which gradients flow.
Result batchNorm(Tensor x, Tensor average, Tensor variance, Tensor weight, Tensor bias,
                 double epsilon);

struct RunningStatistics {
  Tensor mean;
  Tensor variance;
  /// The share of the old values in the new.
  double kept = 0.9;
  /// Whether the variance that goes into them divides by the count less 1, as in PyTorch.
  bool isUnbiased = true;
  /// Whether evaluation normalizes with them.
  bool servesEvaluation = true;
};

/// Normalizes with the whole batch's statistics, and moves `running` toward those. It is for the
/// caller to assign them.
Result trainingBatchNorm(Tensor x, RunningStatistics& running, Tensor weight, Tensor bias,
                         double epsilon);

}  // namespace meshwright::fn
