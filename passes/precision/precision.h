// What the passes for 16-bit floats share. docs/precision.md states their rules.
//
// Models compute in float32 throughout. A 16-bit value is a float32 one that is converted to that
// type and back, and later passes keep, send and multiply the half between the two conversions.
#pragma once

#include "dialects/dist/ops.h"
#include "dialects/nn/precision.h"

namespace meshwright {

/// The 16-bit type of the op, and of those that are derived from it, in a model of its own types.
inline constexpr StringLiteral kPrecisionFact = "precision";

/// The type that "bf16", "f16" or "f32" names; or null.
Type precisionNamed(MLIRContext* context, StringRef name);
/// What the module asks for, or null. Fails, with an error, if that is no precision.
FailureOr<Type> precisionOf(ModuleOp module);
/// The 16-bit type to which `op` rounds in a module of that precision; or null.
Type halfTypeOf(Operation* op, Type precision);

/// Whether `op` gives just elements of its first operand.
bool onlyRearranges(Operation* op);

/// `x`, rounded to `half` and in float32 again.
nn::Tensor rounded(nn::Tensor x, Type half);
/// Gives the chosen uses of `value` its rounding instead.
void roundUses(Value value, Type half, function_ref<bool(OpOperand&)> isChosen);

/// Lets ops that only move elements work on 16-bit values, and not on their widened copies.
void deferWidening(Block& body);
/// The 16-bit tensor whose widening `tensor` is, made from the same views; or null.
Value halfOf(Value tensor);
/// Both operands of a product in one 16-bit type; or nothing.
std::optional<std::array<Value, 2>> halvesOf(Value lhs, Value rhs);

}  // namespace meshwright
