#include "frontend/onnx/recovery/editor.h"

#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/state.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

template <typename List, typename Predicate>
void eraseIf(List& list, Predicate isErased) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (!isErased(list[i])) list.SwapElements(i, kept++);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

llvm::StringSet<> namesInUse(const onnx::GraphProto& graph) {
  llvm::StringSet<> names;
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) names.insert_range(namesRead(node));
  return names;
}

/// The original's parameters that reach an output, each with the initializers that hold it.
using Holders = std::map<std::string, std::vector<std::string>>;

Holders parametersInUse(const onnx::GraphProto& graph) {
  const llvm::StringSet<> used = namesInUse(graph);
  const auto folded = foldedValues(graph);
  llvm::StringSet<> parameters;
  parameters.insert_range(parameterNames(graph));
  Holders holders;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (!holdsFloats(tensor) || !used.contains(tensor.name())) continue;
    SmallVector<std::string> sources = folded.lookup(tensor.name());
    sources.push_back(tensor.name());
    for (const std::string& name : sources) {
      if (parameters.contains(name)) holders[name].push_back(tensor.name());
    }
  }
  return holders;
}

/// Whatever recovery has made of them, parameters that were in use are still read, or are lost.
void accountFor(const Holders& before, const onnx::GraphProto& graph, Recovery& recovery) {
  const llvm::StringSet<> used = namesInUse(graph);
  llvm::StringSet<> lost;
  for (const Loss& loss : recovery.losses) lost.insert(loss.parameter);
  for (const auto& [name, holders] : before) {
    if (used.contains(name) || lost.contains(name)) continue;
    recovery.losses.push_back({name, holders, "it left no record of what reads '" + name + "'"});
  }
}

}  // namespace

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

absl::StatusOr<Recovery> recoverOriginal(ModelFile& file) {
  const Holders parameters = parametersInUse(file.model->graph());
  Editor editor(file);
  if (!recordsCalls(*file.model)) {
    MW_RETURN_IF_ERROR(recoverFromNames(editor));
  } else if (mayBeOptimized(*file.model)) {
    MW_RETURN_IF_ERROR(recoverFromCalls(editor));
    restoreDroppedCalls(editor);
  }
  Recovery recovery = std::move(editor).finish();
  accountFor(parameters, file.model->graph(), recovery);
  return recovery;
}

}  // namespace meshwright::onnx_import
