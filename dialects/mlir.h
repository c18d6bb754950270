// MLIR's core vocabulary, which the whole compiler uses unqualified.
#pragma once

#include <numeric>

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

namespace meshwright {

using namespace mlir;  // NOLINT(google-build-using-namespace)

using Shape = SmallVector<int64_t>;

inline RankedTensorType typeOf(Value tensor) { return cast<RankedTensorType>(tensor.getType()); }
inline ArrayRef<int64_t> shapeOf(Value tensor) { return typeOf(tensor).getShape(); }
inline int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }
inline int64_t elementsIn(ArrayRef<int64_t> shape) { return ShapedType::getNumElements(shape); }
inline int64_t elementsIn(Value tensor) { return elementsIn(shapeOf(tensor)); }
inline int64_t byteWidthOf(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }
inline bool isFloatTensor(Value tensor) { return isa<FloatType>(typeOf(tensor).getElementType()); }
inline int64_t bytesIn(Value tensor) {
  return elementsIn(tensor) * byteWidthOf(typeOf(tensor).getElementType());
}

inline int64_t sumOf(ArrayRef<int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

/// The integers in [begin, end).
inline Shape range(int64_t begin, int64_t end) { return llvm::to_vector(llvm::seq(begin, end)); }

/// "[2, 3]".
inline std::string listText(ArrayRef<int64_t> values) {
  return llvm::formatv("[{0}]", llvm::iterator_range(values)).str();
}

}  // namespace meshwright
