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
  const absl::StatusOr<Definition> definition =
      definitionOf(node.proto_, node.opset_, types, node.graph_.uniquePrefix());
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
  for (const onnx::TensorProto& stored : subgraph.initializer()) {
    if (hasCalledSubgraph_) break;
    const absl::StatusOr<Value> value = graph_.importTensor(stored, Role::Constant, stored.name());
    if (!value.ok())
      return fail("initializer '" + stored.name() + "': " + Twine(value.status().message()));
    graph_.bind(stored.name(), {*value});
  }
  hasCalledSubgraph_ = true;
  for (auto [input, entry] : llvm::zip(subgraph.input(), arguments))
    graph_.bind(input.name(), entry);
  if (failed(graph_.importNodes(subgraph, opset_, nullptr))) return failure();
  SmallVector<Entry> results;
  for (const onnx::ValueInfoProto& output : subgraph.output()) {
    const Entry* entry = graph_.find(output.name());
    if (!entry) return invalid("its {0} does not compute '{1}'", attribute, output.name());
    results.push_back(*entry);
  }
  return results;
}

}  // namespace meshwright::onnx_import
