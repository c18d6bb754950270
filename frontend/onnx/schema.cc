#include "frontend/onnx/schema.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "frontend/onnx/local_functions.h"
#include "onnx/defs/function.h"
#include "onnx/defs/schema.h"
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

}  // namespace

std::optional<int64_t> standardOpsetIn(const Opsets& opsets) {
  std::optional<int64_t> highest;
  for (const onnx::OperatorSetIdProto& opset : opsets) {
    if (isStandardDomain(opset.domain()) && opset.version() > highest) highest = opset.version();
  }
  return highest;
}

absl::Status checkOpset(int64_t opset) {
  const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  if (opset >= 1 && opset <= newest) return absl::OkStatus();
  return invalidInput("opset ", opset, " is unknown, the newest being ", newest,
                      "; export the model with opset_version=20");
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
                                        const std::string& suffix) {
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
    for (const auto& [name, attribute] : schema.attributes()) {
      if (attribute.default_value.has_type()) *body.add_attribute_proto() = attribute.default_value;
    }
    *definition.graph.mutable_node() = bodyForCall(body, node, suffix);
  } catch (const std::exception& error) {
    return invalidInput(oneLine(error));
  }
  return definition;
}

}  // namespace meshwright::onnx_import
