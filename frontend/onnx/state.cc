#include "frontend/onnx/state.h"

#include "llvm/ADT/StringSet.h"

namespace meshwright::onnx_import {
namespace {

constexpr StringLiteral kKindKey = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr StringLiteral kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr StringLiteral kFoldedKey = "pkg.onnxscript.optimizer.folded_from";

/// The descriptions of initializers, which are among the inputs or the inner values.
llvm::StringMap<const onnx::ValueInfoProto*> describedValues(const onnx::GraphProto& graph) {
  llvm::StringMap<const onnx::ValueInfoProto*> values;
  for (const auto* list : {&graph.output(), &graph.input(), &graph.value_info()}) {
    for (const onnx::ValueInfoProto& value : *list) {
      if (!value.metadata_props().empty()) values[value.name()] = &value;
    }
  }
  return values;
}

/// The names that the exported program's signature lists under `kind`, such as "PARAMETER".
SmallVector<StringRef> signatureTargets(const onnx::GraphProto& graph, StringRef kind) {
  const std::string mark = (": " + kind + " target='").str();
  SmallVector<StringRef> names;
  for (StringRef line : llvm::split(property(graph, kSignatureKey), '\n')) {
    const StringRef name = line.split(mark).second.split('\'').first;
    if (!name.empty()) names.push_back(name);
  }
  return names;
}

/// Whether the exported program's signature lists `name` as a parameter.
bool wasParameter(const onnx::GraphProto& graph, StringRef name) {
  return property(graph, kSignatureKey).contains(("PARAMETER target='" + name + "'").str());
}

Role roleOf(const onnx::ModelProto& model, const onnx::TensorProto& tensor,
            const onnx::ValueInfoProto& described) {
  const StringRef kind = property(described, kKindKey);
  if (kind == "PARAMETER") return holdsFloats(tensor) ? Role::Parameter : Role::Buffer;
  if (kind == "BUFFER") return Role::Buffer;
  if (!kind.empty() || !holdsFloats(tensor)) return Role::Constant;
  if (recordsCalls(model)) {
    SmallVector<std::string> sources = listItems(property(described, kFoldedKey));
    sources.push_back(tensor.name());
    const auto isTrained = [&](StringRef name) { return wasParameter(model.graph(), name); };
    return llvm::any_of(sources, isTrained) ? Role::Parameter : Role::Constant;
  }
  // Other writers store exponents and epsilons as initializers too. PyTorch's older exporter
  // does not.
  return tensor.dims().empty() && model.producer_name() != "pytorch" ? Role::Constant
                                                                     : Role::Parameter;
}

/// The names that batch norms read their running statistics from.
llvm::StringSet<> runningStatistics(const onnx::GraphProto& graph) {
  llvm::StringSet<> names;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() != "BatchNormalization" || node.input_size() != 5) continue;
    names.insert(node.input(3));
    names.insert(node.input(4));
  }
  return names;
}

/// The names of the floats that only configure an operator, such as Resize's scales.
llvm::StringSet<> operatorSettings(const onnx::GraphProto& graph) {
  llvm::StringSet<> names;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.input().empty() || (node.op_type() != "Resize" && node.op_type() != "OneHot"))
      continue;
    names.insert_range(llvm::drop_begin(node.input()));
  }
  return names;
}

}  // namespace

bool holdsFloats(const onnx::TensorProto& tensor) {
  using enum onnx::TensorProto::DataType;
  return llvm::is_contained({TensorProto_DataType_FLOAT, TensorProto_DataType_DOUBLE,
                             TensorProto_DataType_FLOAT16, TensorProto_DataType_BFLOAT16},
                            tensor.data_type());
}

bool isModulesOwn(const onnx::ValueInfoProto& input) {
  const StringRef kind = property(input, kKindKey);
  return kind == "PARAMETER" || kind == "BUFFER" || kind == "CONSTANT_TENSOR";
}

std::vector<Role> initializerRoles(const ModelFile& file) {
  const onnx::ModelProto& model = *file.model;
  const auto described = describedValues(model.graph());
  const llvm::StringSet<> statistics = runningStatistics(model.graph());
  const llvm::StringSet<> settings = operatorSettings(model.graph());
  std::vector<Role> roles;
  for (const onnx::TensorProto& tensor : model.graph().initializer()) {
    const onnx::ValueInfoProto* value = described.lookup(tensor.name());
    const auto known = file.roles.find(tensor.name());
    const Role role =
        known != file.roles.end()
            ? known->second
            : roleOf(model, tensor, value ? *value : onnx::ValueInfoProto::default_instance());
    const bool isGuessed = role == Role::Parameter && !recordsCalls(model);
    if (isGuessed && settings.contains(tensor.name())) {
      roles.push_back(Role::Constant);
    } else {
      roles.push_back(isGuessed && statistics.contains(tensor.name()) ? Role::Buffer : role);
    }
  }
  return roles;
}

// "p_norm_weight: PARAMETER target='norm.weight'"
llvm::StringMap<State> stateByPlaceholder(const onnx::GraphProto& graph) {
  llvm::StringMap<State> state;
  for (const StringRef line : llvm::split(property(graph, kSignatureKey), '\n')) {
    const auto [placeholder, rest] = line.split(": ");
    const auto [kind, target] = rest.split(" target='");
    if (target.empty() || kind.ends_with("_MUTATION")) continue;
    const Role role = kind == "BUFFER" ? Role::Buffer : Role::Constant;
    state[placeholder] = {target.split('\'').first, kind == "PARAMETER" ? Role::Parameter : role};
  }
  return state;
}

SmallVector<StringRef> parameterNames(const onnx::GraphProto& graph) {
  return signatureTargets(graph, "PARAMETER");
}

// The signature lists every name, but not which are one tensor. A module that reads another's
// `weight`, while its own is missing from the file, shares it.
llvm::StringMap<SmallVector<StringRef>> parameterAliases(const onnx::GraphProto& graph) {
  llvm::StringSet<> stored;
  for (const onnx::TensorProto& tensor : graph.initializer()) stored.insert(tensor.name());
  SmallVector<StringRef> missing = parameterNames(graph);
  llvm::erase_if(missing, [&](StringRef name) { return stored.contains(name); });
  llvm::StringMap<SmallVector<StringRef>> aliases;
  for (const onnx::NodeProto& node : graph.node()) {
    for (StringRef input : node.input()) {
      if (missing.empty() || !stored.contains(input)) continue;
      const Origin origin(node);
      const std::string module = origin.scopes.empty() ? "" : origin.scopes.back() + ".";
      const StringRef attribute = input.contains('.') ? input.rsplit('.').second : input;
      const auto* own = llvm::find(missing, module + attribute.str());
      if (own == missing.end()) continue;
      aliases[input].push_back(*own);
      missing.erase(own);
    }
  }
  // BERT and its kin register a tied head's bias on the module around it too, which never reads it.
  for (const StringRef name : missing) {
    StringRef outer = name;
    if (!outer.consume_back("bias") || !(outer.empty() || outer.ends_with("."))) continue;
    const std::string bias = (outer + "decoder.bias").str();
    if (stored.contains(bias) && aliases.contains((outer + "decoder.weight").str())) {
      aliases[bias].push_back(name);
    }
  }
  return aliases;
}

SmallVector<StringRef> updatedState(const onnx::GraphProto& graph) {
  SmallVector<StringRef> names = signatureTargets(graph, "BUFFER_MUTATION");
  names.append(signatureTargets(graph, "PARAMETER_MUTATION"));
  return names;
}

llvm::StringMap<SmallVector<std::string>> foldedValues(const onnx::GraphProto& graph) {
  llvm::StringMap<SmallVector<std::string>> folded;
  for (const auto& [name, value] : describedValues(graph)) {
    const StringRef sources = property(*value, kFoldedKey);
    if (!sources.empty()) folded[name] = listItems(sources);
  }
  return folded;
}

bool recordsCalls(const onnx::ModelProto& model) {
  return !property(model.graph(), kSignatureKey).empty();
}

bool isOptimized(const onnx::ModelProto& model) {
  const auto described = describedValues(model.graph());
  const auto isItsOwn = [&](const onnx::TensorProto& tensor) {
    const onnx::ValueInfoProto* value = described.lookup(tensor.name());
    return !value || property(*value, kKindKey).empty();
  };
  const auto isRewritten = [](const onnx::NodeProto& node) {
    return !property(node, "pkg.onnxscript.rewriter.rule_name").empty();
  };
  return recordsCalls(model) && (llvm::any_of(model.graph().initializer(), isItsOwn) ||
                                 llvm::any_of(model.graph().node(), isRewritten));
}

// It turns every Constant node into an initializer.
bool mayBeOptimized(const onnx::ModelProto& model) {
  const auto isConstant = [](const onnx::NodeProto& node) { return node.op_type() == "Constant"; };
  return isOptimized(model) || llvm::none_of(model.graph().node(), isConstant);
}

}  // namespace meshwright::onnx_import
