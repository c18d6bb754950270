// The formulas in this folder are what the front ends share. A function that returns a FailureOr
// takes any arguments: if they do not fit, it emits an error at the builder's location. One that
// returns a plain Tensor trusts its caller. An `axis` may count from the end; a `dim` may not.
#pragma once

#include "dialects/nn/ops.h"

/// Declares or assigns `target` from a FailureOr, or returns a failure.
#define MW_TRY(target, expression) MW_TRY_AS(MW_TRY_NAME(__COUNTER__), target, expression)
#define MW_TRY_NAME(number) MW_TRY_JOIN(attempt, number)
#define MW_TRY_JOIN(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define MW_TRY_AS(attempt, target, expression) \
  auto attempt = (expression);                 \
  if (failed(attempt)) return failure();       \
  target = std::move(*attempt)
// NOLINTEND(bugprone-macro-parentheses)

namespace meshwright::fn {

using namespace nn;  // NOLINT(google-build-using-namespace)

using Result = FailureOr<Tensor>;
using Tensors = SmallVector<Tensor>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Emits an error at the location of `x`'s builder. `format` is as for llvm::formatv.
template <typename... Args>
LogicalResult refuse(Tensor x, const char* format, Args&&... args) {
  return emitError(x.builder().getLoc(), llvm::formatv(format, std::forward<Args>(args)...).str());
}

inline bool isFloat(Tensor x) { return isa<FloatType>(x.elementType()); }
inline bool isBool(Tensor x) { return x.elementType().isInteger(1); }
/// "float32", "int64", "bool".
std::string typeName(Type element);

/// The dimension that `axis` names among `rank`, which is `x`'s own by default.
FailureOr<int64_t> dimOf(Tensor x, int64_t axis, std::optional<int64_t> rank = {});
/// Likewise for distinct axes, in their order.
FailureOr<Shape> dimsOf(Tensor x, ArrayRef<int64_t> axes, std::optional<int64_t> rank = {});

/// Why no tensor can have `shape`; empty if one can.
std::string shapeFault(ArrayRef<int64_t> shape);
/// Fails, at `x`'s builder, if no tensor can have `shape`.
LogicalResult checkShape(Tensor x, ArrayRef<int64_t> shape);
/// `role` starts the message: "the logits".
LogicalResult checkFloat(Tensor x, StringRef role);
/// Integers of any width as int64.
Result asIndices(Tensor x, StringRef role = "the indices");

}  // namespace meshwright::fn
