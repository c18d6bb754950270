// Gives a model's inputs static types.
#pragma once

#include "absl/status/statusor.h"
#include "frontend/onnx/import.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

using InputTypes = std::vector<std::pair<std::string, RankedTensorType>>;

/// The inputs that are not initializers. A symbol that `shapes` binds in one is bound in all.
absl::StatusOr<InputTypes> bindInputs(MLIRContext* context, const onnx::GraphProto& graph,
                                      const InputShapes& shapes);

/// "[batch, 128]".
std::string declaredShapeText(const onnx::TensorShapeProto& shape);

/// Whether `shape` has the rank and the static sizes of `declared`.
bool agrees(const onnx::TensorShapeProto& declared, ArrayRef<int64_t> shape);

}  // namespace meshwright::onnx_import
