// Partial derivatives by single coordinates of a sample, in forward mode.
#pragma once

#include "passes/autodiff/sweep.h"

namespace meshwright {

/// One element of each sample of a variable: an index along its last dimension, if it has two or
/// more.
using Coordinate = std::pair<Value, int64_t>;

int64_t sampleDimsOf(Value variable);
int64_t coordinatesOf(Value variable);

/// `weight` times the derivative by `second` of the derivative by `first`.
struct SecondPartial {
  Coordinate first;
  Coordinate second;
  double weight = 1;
};

// These have the shape of `target`. A null result is zero.

nn::Tensor buildPartial(nn::Builder& builder, Value target, Coordinate by);
/// The whole sum takes one pass, and each coordinate in it another.
nn::Tensor buildSecondPartials(nn::Builder& builder, Value target, ArrayRef<SecondPartial> terms);

/// The second derivative of `op` along `tangents`, which include its result's. `tangent` is a first
/// derivative of it, which the ops since `first` compute.
nn::Tensor curvatureOf(nn::Builder& builder, Operation* op, nn::Tensor tangent, Operation* first,
                       const Derivatives& tangents);

}  // namespace meshwright
