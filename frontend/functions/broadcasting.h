// Makes operands agree: their shapes as in NumPy, their element types as in PyTorch.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// The shape to which both broadcast. `x` only gives the error its place.
FailureOr<Shape> commonShape(Tensor x, ArrayRef<int64_t> a, ArrayRef<int64_t> b);
FailureOr<Tensors> broadcastTogether(ArrayRef<Tensor> operands);
/// `x` broadcast to `shape`, which it must not widen.
Result stretch(Tensor x, ArrayRef<int64_t> shape);

/// Floats outrank integers, and those booleans. Within a kind the widest wins, except that a
/// tensor with no dimensions gives way to one that has some.
Type commonType(ArrayRef<Tensor> operands);
Tensors promoteTogether(ArrayRef<Tensor> operands);
/// Integers and booleans become float32.
Tensor asFloat(Tensor x);
/// Whether each element differs from 0.
Tensor asBool(Tensor x);

}  // namespace meshwright::fn
