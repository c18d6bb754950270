// Compile-time values, computed by folding the ops' own lowerings.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::nn {

/// The elements of `tensor` if they follow from constants alone, and otherwise null. It takes
/// microseconds an element, so it is for shapes and scalars.
DenseElementsAttr evaluateConstant(Value tensor);
/// Also null if `stepsLeft` runs out. Each element on the way takes one.
DenseElementsAttr evaluateConstant(Value tensor, int64_t& stepsLeft);

/// Only its first element.
TypedAttr evaluateFirstElement(Value tensor);

}  // namespace meshwright::nn
