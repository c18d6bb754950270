#include "frontend/onnx/absent.h"

#include <filesystem>

#include "frontend/absent_weights.h"
#include "frontend/onnx/inputs.h"
#include "frontend/onnx/state.h"
#include "frontend/onnx/tensors.h"
#include "llvm/ADT/StringSet.h"
#include "runtime/io/folder_member.h"
#include "runtime/support/errors.h"

namespace meshwright::onnx_import {
namespace {

namespace fs = std::filesystem;

absl::Status declare(const onnx::ValueInfoProto& input, onnx::TensorProto& tensor) {
  const onnx::TypeProto::Tensor& type = input.type().tensor_type();
  tensor.set_name(input.name());
  tensor.set_data_type(type.elem_type());
  for (const onnx::TensorShapeProto::Dimension& dim : type.shape().dim()) {
    if (!dim.has_dim_value()) {
      return invalidInput("the weight '", input.name(), "' has the shape ",
                          declaredShapeText(type.shape()), "; export it with fixed sizes");
    }
    tensor.add_dims(dim.dim_value());
  }
  return absl::OkStatus();
}

/// Empty if the tensor has no external data, or if something of that name exists.
std::string missingFileOf(const ModelFile& file, const onnx::TensorProto& tensor) {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return "";
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location" &&
        absl::IsNotFound(folderMember(file.path, entry.value()).status())) {
      return fs::path(file.path).parent_path() / entry.value();
    }
  }
  return "";
}

}  // namespace

absl::Status declareStateAmongInputs(ModelFile& file) {
  onnx::GraphProto& graph = *file.model->mutable_graph();
  llvm::StringSet<> defined;
  for (const onnx::TensorProto& tensor : graph.initializer()) defined.insert(tensor.name());
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!defined.insert(input.name()).second || !isModulesOwn(input)) continue;
    if (absl::Status status = declare(input, *graph.add_initializer()); !status.ok()) return status;
    file.absent.insert(input.name());
  }
  llvm::StringSet<> lacking;
  for (const StringRef name : parameterNames(graph)) {
    if (!defined.contains(name)) lacking.insert(name);
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : node.input()) {
      if (!lacking.contains(name)) continue;
      return invalidInput("it has neither the value nor the shape of '", name, "'; with ",
                          "export_params=False, also export with keep_initializers_as_inputs=True");
    }
    for (const std::string& name : node.output()) lacking.erase(name);
  }
  return absl::OkStatus();
}

void allowMissingData(ModelFile& file, MLIRContext* context, bool isIntended) {
  std::set<std::string> names;
  std::string first;
  double bytes = 0;
  for (const onnx::TensorProto& tensor : file.model->graph().initializer()) {
    const std::string missing = missingFileOf(file, tensor);
    if (missing.empty()) continue;
    if (first.empty()) first = missing;
    names.insert(tensor.name());
    const absl::StatusOr<Type> element = elementTypeFromOnnx(context, tensor.data_type());
    double size = element.ok() ? static_cast<double>(byteWidthOf(*element)) : 0;
    for (const int64_t dim : tensor.dims()) size *= static_cast<double>(dim);
    bytes += size;
  }
  if (isIntended || goesOnWithout(context, first, bytes)) file.absent.merge(names);
}

}  // namespace meshwright::onnx_import
