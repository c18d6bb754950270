// ONNX's element types and stored tensors.
#pragma once

#include "dialects/mlir.h"
#include "frontend/onnx/model_file.h"
#include "runtime/io/file.h"
#include "runtime/io/tensor_set.h"

namespace meshwright::onnx_import {

/// Fails for a type that nn lacks, with a message that completes "it has ...".
absl::StatusOr<Type> elementTypeFromOnnx(MLIRContext* context, int64_t code);
onnx::TensorProto::DataType elementTypeToOnnx(Type element);
/// "float", "int64": as in ONNX's type constraints.
std::string onnxTypeName(int64_t code);

DenseElementsAttr toAttribute(const HostTensor& tensor, RankedTensorType type);

/// The type and the shape alone. A failure's message starts with "it".
absl::StatusOr<HostTensor> describeTensor(const onnx::TensorProto& proto);

/// Reads the tensors of one model, mapping each file of external data once.
class TensorReader {
 public:
  explicit TensorReader(const ModelFile& file) : file_(file) {}

  /// The result may point into `proto`, which must be a part of the model to outlive the import.
  /// A failure's message starts with "it".
  absl::StatusOr<HostTensor> read(const onnx::TensorProto& proto);

 private:
  absl::Status mapExternal(const onnx::TensorProto& proto, size_t bytes, HostTensor& tensor);
  absl::StatusOr<std::shared_ptr<const MappedFile>> openBesideModel(const std::string& location);

  const ModelFile& file_;
  std::map<std::string, std::shared_ptr<const MappedFile>> mapped_;
};

}  // namespace meshwright::onnx_import
