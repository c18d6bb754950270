// Activations of float tensors. At a kink the derivatives are PyTorch's, and a branch that is not
// taken never overflows, which would spoil a gradient.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

inline constexpr double kSeluAlpha = 1.6732632423543772;
inline constexpr double kSeluScale = 1.0507009873554805;

Tensor leakyRelu(Tensor x, Tensor slope);
/// x where it is positive, and alpha * (exp(x / width) - 1) elsewhere.
Tensor exponentialUnit(Tensor x, double alpha, double width = 1);
/// A clamp with no gradient on its bounds.
Tensor hardTanh(Tensor x, double lowest, double highest);
Tensor hardSigmoid(Tensor x, double slope, double offset);
Tensor hardSwish(Tensor x);
/// log(1 + exp(x)).
Tensor softplus(Tensor x);
Tensor logSigmoid(Tensor x);
Tensor softsign(Tensor x);
Tensor mish(Tensor x);
Tensor swish(Tensor x, double beta = 1);

/// `weight` has one slope, or one for each channel in dimension 1.
Result prelu(Tensor x, Tensor weight);
/// The first half along `axis` times the sigmoid of the second.
Result glu(Tensor x, int64_t axis);
Result softmax(Tensor x, int64_t axis);
Result logSoftmax(Tensor x, int64_t axis);

}  // namespace meshwright::fn
