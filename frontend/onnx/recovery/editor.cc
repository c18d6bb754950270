#include "frontend/onnx/recovery/editor.h"

#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/metadata.h"
#include "runtime/support/errors.h"

namespace meshwright::onnx_import {

Editor::Editor(ModelFile& file) : file_(file), reader_(file) {
  for (const onnx::TensorProto& tensor : graph().initializer()) stored_[tensor.name()] = &tensor;
}

absl::StatusOr<HostTensor> Editor::read(const onnx::TensorProto& tensor) {
  absl::StatusOr<HostTensor> contents = reader_.read(tensor);
  if (contents.ok()) return contents;
  return withPrefix(contents.status(), "initializer '" + tensor.name() + "': ");
}

void Editor::store(StringRef name, int code, const HostTensor& contents, Role role) {
  onnx::TensorProto& tensor = *graph().add_initializer();
  tensor.set_name(name.str());
  tensor.set_data_type(code);
  tensor.mutable_dims()->Assign(contents.shape.begin(), contents.shape.end());
  // What lies in the model itself may belong to an initializer that `finish` drops.
  if (contents.owner == file_.model) {
    tensor.set_raw_data(asText(contents.data));
  } else {
    file_.contents[tensor.name()] = contents;
  }
  file_.roles[tensor.name()] = role;
  stored_[name] = &tensor;
}

std::string Editor::storeConstant(onnx::TensorProto tensor) {
  const std::string name = newName();
  if (const auto kept = file_.contents.find(tensor.name()); kept != file_.contents.end()) {
    file_.contents[name] = kept->second;
  }
  tensor.set_name(name);
  file_.roles[name] = Role::Constant;
  stored_[name] = &(*graph().add_initializer() = std::move(tensor));
  return name;
}

void Editor::rewire(onnx::NodeProto& node, int slot, const std::string& name) {
  while (node.input_size() <= slot) node.add_input();
  for (onnx::NodeDeviceConfigurationProto& placed : *node.mutable_device_configurations()) {
    for (onnx::ShardingSpecProto& spec : *placed.mutable_sharding_spec()) {
      if (spec.tensor_name() == node.input(slot)) spec.set_tensor_name(name);
    }
  }
  node.set_input(slot, name);
}

onnx::NodeProto& Editor::interpose(onnx::NodeProto& node, int slot, StringRef opType) {
  onnx::NodeProto& added = before_[&node].emplace_back();
  added.set_name(node.name());
  added.set_op_type(opType.str());
  *added.mutable_metadata_props() = node.metadata_props();
  added.add_input(node.input(slot));
  added.add_output(newName());
  rewire(node, slot, added.output(0));
  return added;
}

Recovery Editor::finish() && {
  if (found.repairs.empty() && names_ == 0) return std::move(found);
  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
  for (onnx::NodeProto& node : *graph().mutable_node()) {
    for (onnx::NodeProto& added : before_[&node]) nodes.Add(std::move(added));
    // The older exporter's record of a merge has become an initializer.
    if (node.output().empty() || !stored(node.output(0))) nodes.Add(std::move(node));
  }
  graph().mutable_node()->Swap(&nodes);

  const llvm::StringSet<> used = namesInUse(graph());
  const auto isUnread = [&](const auto& named) {
    return stored_.contains(named.name()) && !used.contains(named.name());
  };
  eraseIf(*graph().mutable_initializer(), isUnread);
  eraseIf(*graph().mutable_input(), isUnread);
  return std::move(found);
}

}  // namespace meshwright::onnx_import
