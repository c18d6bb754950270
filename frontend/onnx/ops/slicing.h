// Cutting and joining, for the operators on tensors and those on sequences.
#pragma once

#include "frontend/onnx/node.h"

namespace meshwright::onnx_import {

Result joinPieces(Node& node, ArrayRef<Tensor> pieces, int64_t axis);

FailureOr<SmallVector<Tensor>> cutIntoPieces(Node& node, Tensor x, int64_t dim,
                                             ArrayRef<int64_t> sizes);

}  // namespace meshwright::onnx_import
