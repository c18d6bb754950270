#include "frontend/onnx/schema.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "onnx/checker.h"
#include "onnx/defs/function.h"
#include "onnx/defs/schema.h"
#include "onnx/inliner/inliner.h"
#include "runtime/support/errors.h"

namespace meshwright::onnx_import {
namespace {

/// The converters know each operator as it has been since this opset.
constexpr int kOldestOpset = 11;

const onnx::OpSchema* schemaOf(const onnx::NodeProto& node, int opset) {
  if (isGradient(node)) return onnx::OpSchemaRegistry::Schema(node.op_type(), 1, node.domain());
  return onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
}

std::string oneLine(const std::exception& error) {
  std::string text = absl::StrReplaceAll(error.what(), {{"\n", " "}});
  while (text.ends_with('.') || text.ends_with(' ')) text.pop_back();
  return text;
}

absl::Status checkInputTypes(const onnx::NodeProto& node, const onnx::OpSchema& schema,
                             std::span<const std::string> types) {
  std::map<std::string, size_t> firstOfKind;
  for (size_t i = 0; i < types.size(); ++i) {
    const auto& formal = schema.inputs()[std::min(i, schema.inputs().size() - 1)];
    const std::string& name = node.input(static_cast<int>(i));
    if (name.empty() && formal.GetOption() != onnx::OpSchema::Optional) {
      return invalidInput("its input ", i, " (", formal.GetName(), ") is missing");
    }
    if (types[i].empty()) continue;
    if (std::ranges::none_of(formal.GetTypes(), [&](auto type) { return *type == types[i]; })) {
      return invalidInput("its input '", name, "' is a ", types[i], ", which ", node.op_type(),
                          " does not take as ", formal.GetName());
    }
    const size_t first = firstOfKind.try_emplace(formal.GetTypeStr(), i).first->second;
    if (formal.GetIsHomogeneous() && types[first] != types[i]) {
      return invalidInput("its inputs '", node.input(static_cast<int>(first)), "' and '", name,
                          "' must have one type, but are a ", types[first], " and a ", types[i]);
    }
  }
  return absl::OkStatus();
}

/// The latest of `versions` up to `opset`. Some bodies were only written for later opsets.
int bodyVersion(const std::vector<int>& versions, int opset) {
  const auto later = std::ranges::upper_bound(versions, opset);
  return later == versions.begin() ? *later : *std::prev(later);
}

using Renaming = std::map<std::string, std::string>;

/// A name that `known` lacks is the subgraph's own, and gains `prefix`.
void renameInSubgraphs(onnx::NodeProto& node, const Renaming& known, const std::string& prefix) {
  const auto rename = [&](std::string& name) {
    if (!name.empty()) name = known.contains(name) ? known.at(name) : prefix + name;
  };
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (!attribute.has_g()) continue;
    onnx::GraphProto& graph = *attribute.mutable_g();
    for (onnx::ValueInfoProto& value : *graph.mutable_input()) rename(*value.mutable_name());
    for (onnx::ValueInfoProto& value : *graph.mutable_output()) rename(*value.mutable_name());
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    for (onnx::NodeProto& inner : *graph.mutable_node()) {
      std::ranges::for_each(*inner.mutable_input(), rename);
      std::ranges::for_each(*inner.mutable_output(), rename);
      renameInSubgraphs(inner, known, prefix);
    }
  }
}

/// ONNX's helper leaves the names inside branches and loops as the definition has them.
void expandCall(const onnx::NodeProto& call, const onnx::FunctionProto& body,
                onnx::GraphProto& graph) {
  onnx::FunctionExpandHelper(call, body, graph, call.name());
  Renaming known;
  for (int i = 0; i < body.input_size(); ++i)
    known[body.input(i)] = i < call.input_size() ? call.input(i) : "";
  for (int n = 0; n < graph.node_size(); ++n) {
    onnx::NodeProto& node = *graph.mutable_node(n);
    renameInSubgraphs(node, known, "Inner_" + call.name());
    for (int i = 0; i < node.output_size(); ++i) known[body.node(n).output(i)] = node.output(i);
  }
}

}  // namespace

int newestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

absl::Status inlineLocalFunctions(onnx::ModelProto& model) {
  if (model.functions().empty()) return absl::OkStatus();
  // The inliner would rename the values, but not the attributes that name them.
  for (const onnx::FunctionProto& function : model.functions()) {
    if (std::ranges::none_of(function.node(), isGradient)) continue;
    return invalidInput("its local function '", function.name(), "' holds a Gradient node, which ",
                        "is not supported; move that node into the main graph");
  }
  try {
    onnx::checker::check_function_call_cycles(model);
    onnx::inliner::InlineLocalFunctions(model, /*convert_version=*/true);
  } catch (const std::exception& error) {
    return invalidInput("its local functions cannot be inlined: ", oneLine(error),
                        "; export the model without functions");
  }
  return absl::OkStatus();
}

absl::Status checkAgainstSchema(const onnx::NodeProto& node, int opset,
                                std::span<const std::string> inputTypes) {
  const onnx::OpSchema* schema = schemaOf(node, opset);
  if (!schema) return invalidInput("the model's opset ", opset, " has no ", node.op_type());
  if (schema != schemaOf(node, std::max(opset, kOldestOpset))) {
    return invalidInput("opset ", opset, " is older than ", kOldestOpset);
  }
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    // Verify checks the types only of attributes that are not references.
    if (!attribute.ref_attr_name().empty()) {
      return invalidInput("its attribute '", attribute.name(), "' has no value");
    }
  }
  try {
    schema->Verify(node);
  } catch (const std::exception& error) {
    return invalidInput(oneLine(error));
  }
  return checkInputTypes(node, *schema, inputTypes);
}

absl::StatusOr<Definition> definitionOf(const onnx::NodeProto& node, int opset,
                                        const std::vector<onnx::TypeProto>& inputTypes,
                                        const std::string& prefix) {
  const onnx::OpSchema& schema = *schemaOf(node, opset);
  Definition definition;
  try {
    onnx::FunctionProto body;
    if (schema.HasFunction()) {
      definition.opset = bodyVersion(schema.function_opset_versions(), opset);
      body = *schema.GetFunction(definition.opset);
    } else if (schema.HasContextDependentFunction()) {
      definition.opset = bodyVersion(schema.context_dependent_function_opset_versions(), opset);
      const onnx::FunctionBodyBuildContextImpl context(node, inputTypes);
      if (!schema.BuildContextDependentFunction(context, body, definition.opset)) body.Clear();
    }
    if (body.node().empty()) return invalidInput("ONNX does not define it for these attributes");
    onnx::NodeProto call = node;
    call.set_name(prefix);
    call.clear_domain();
    expandCall(call, body, definition.graph);
  } catch (const std::exception& error) {
    return invalidInput(oneLine(error));
  }
  return definition;
}

}  // namespace meshwright::onnx_import
