// Nodes that stand for other nodes: an operator's definition, a branch, or a loop's body.
#include "frontend/onnx/graph.h"
#include "frontend/onnx/node.h"
#include "frontend/onnx/schema.h"

namespace meshwright::onnx_import {
namespace {

onnx::TypeProto typeProtoOf(Tensor tensor) {
  onnx::TypeProto type;
  if (!tensor) return type;
  type.mutable_tensor_type()->set_elem_type(elementTypeToOnnx(tensor.elementType()));
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (int64_t size : tensor.shape()) shape.add_dim()->set_dim_value(size);
  return type;
}

}  // namespace

Result Node::expandDefinition(Node& node) {
  std::vector<onnx::TypeProto> types;
  for (Tensor input : node.inputs()) types.push_back(typeProtoOf(input));
  const absl::StatusOr<Definition> definition = definitionOf(
      node.proto_, node.opset_, types, " in its definition" + node.graph_.uniqueSuffix());
  if (!definition.ok()) return node.invalid("{0}", definition.status().message());
  if (failed(node.graph_.importNodes(definition->graph, definition->opset, &node.origin_))) {
    return failure();
  }
  return Tensor();
}

FailureOr<SmallVector<Entry>> Node::callSubgraph(StringRef attribute, ArrayRef<Entry> arguments,
                                                 int count) {
  const onnx::GraphProto& subgraph = find(attribute)->g();
  if (subgraph.input_size() != std::ssize(arguments) || subgraph.output_size() != count) {
    return invalid("its {0} needs {1} inputs and {2} outputs, but has {3} and {4}", attribute,
                   arguments.size(), count, subgraph.input_size(), subgraph.output_size());
  }
  if (!subgraph.sparse_initializer().empty()) {
    return fail("its " + attribute + " has a sparse initializer; store it as a dense tensor");
  }
  return graph_.importSubgraph(subgraph, arguments, *this);
}

FailureOr<SmallVector<Entry>> GraphImporter::importSubgraph(const onnx::GraphProto& subgraph,
                                                            ArrayRef<Entry> arguments, Node& node) {
  ++rounds_;
  if (failed(checkProgress(node))) return failure();
  const SmallVector<StringRef> own = namesDefinedIn(subgraph);
  SmallVector<std::pair<StringRef, Entry>> hidden;
  for (const StringRef name : own) {
    const auto outer = entries_.find(name);
    if (outer == entries_.end()) continue;
    hidden.emplace_back(name, std::move(outer->second));
    entries_.erase(outer);
  }

  for (const onnx::TensorProto& stored : subgraph.initializer()) {
    const absl::StatusOr<Value> value = importTensor(stored, Role::Constant, stored.name());
    if (!value.ok()) {
      return node.fail("initializer '" + stored.name() + "': " + Twine(value.status().message()));
    }
    bind(stored.name(), {*value});
  }
  for (auto [input, entry] : llvm::zip(subgraph.input(), arguments)) bind(input.name(), entry);
  if (failed(importNodes(subgraph, node.opset(), nullptr))) return failure();
  SmallVector<Entry> results;
  for (const onnx::ValueInfoProto& output : subgraph.output()) {
    const Entry* entry = find(output.name());
    if (!entry) return node.invalid("its subgraph does not compute '{0}'", output.name());
    tensorUses_ += 1 + std::ssize(entry->sequence);
    if (failed(checkProgress(node))) return failure();
    results.push_back(*entry);
  }

  for (const StringRef name : own) entries_.erase(name);
  for (auto& [name, entry] : hidden) entries_[name] = std::move(entry);
  return results;
}

}  // namespace meshwright::onnx_import
