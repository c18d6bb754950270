// The 16-bit floats. They are types in which values are kept: arithmetic on them is in float32.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::nn {

/// On a module: `bf16`, `f16` or `f32`, in place of the model's own types.
inline constexpr StringLiteral kPrecisionAttr = "nn.precision";
/// On a float32 parameter: the 16-bit type in which it is to be stored.
inline constexpr StringLiteral kStorageAttr = "nn.storage";
/// On a 16-bit `nn.fill`: the number that was meant, if the type cannot hold it.
inline constexpr StringLiteral kExactAttr = "nn.exact";

inline bool isHalf(Type element) { return element.isF16() || element.isBF16(); }
inline bool isHalf(Value tensor) { return isHalf(typeOf(tensor).getElementType()); }

/// The 16-bit value of which `tensor` is the conversion to float32; or null.
Value widenedFrom(Value tensor);
/// Whether `op` converts float32 to a 16-bit float.
bool isNarrowing(Operation* op);

}  // namespace meshwright::nn
