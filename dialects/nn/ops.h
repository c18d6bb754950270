// The nn dialect. ops/*.td documents its ops.
#pragma once

#include "dialects/nn/interfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/nn/dialect.h.inc"

namespace meshwright::nn {

/// The module's attribute that names the safetensors file with the state's first values.
inline constexpr StringLiteral kWeightsAttr = "nn.weights";
/// An op's attribute that names its result, so that a plan can refer to it.
inline constexpr StringLiteral kNameAttr = "nn.name";

Type boolTypeLike(Type tensor);

}  // namespace meshwright::nn

#define GET_ATTRDEF_CLASSES
#include "dialects/nn/attrs.h.inc"
#define GET_OP_CLASSES
#include "dialects/nn/ops.h.inc"

namespace meshwright::nn {

/// Replaces the result of `op`. Its `nn.name` passes to a value that nothing uses yet.
void replaceKeepingName(RewriterBase& rewriter, Operation* op, Value equal);

/// Fails, naming both shapes, unless the result of `op` has `shape`.
LogicalResult verifyResultShape(Operation* op, ArrayRef<int64_t> shape);
/// Fails unless `dims` increase and are dimensions of `tensor`.
LogicalResult verifyDims(Operation* op, ArrayRef<int64_t> dims, Value tensor);

Shape gatheredShape(ArrayRef<int64_t> table, ArrayRef<int64_t> indices, int64_t dim,
                    int64_t batchDims);

/// The position in the input of the `along`-th element that goes into element `kept` of the result.
Index reducedElement(IndexSpace& space, ReduceOp op, const Index& kept, const Index& along);

}  // namespace meshwright::nn
