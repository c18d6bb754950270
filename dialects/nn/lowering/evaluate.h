// Compile-time values, computed by folding the ops' own lowerings.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::nn {

/// The elements of `tensor` if they follow from constants alone, and otherwise null. It takes
/// microseconds an element, so it is for shapes and scalars.
DenseElementsAttr evaluateConstant(Value tensor);

/// Likewise for the first element only.
TypedAttr evaluateFirstElement(Value tensor);

}  // namespace meshwright::nn
