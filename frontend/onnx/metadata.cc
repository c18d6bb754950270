#include "frontend/onnx/metadata.h"

#include "llvm/ADT/StringSet.h"

namespace meshwright::onnx_import {
namespace {

constexpr StringLiteral kKindKey = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr StringLiteral kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr StringLiteral kFoldedKey = "pkg.onnxscript.optimizer.folded_from";

template <typename Proto>
StringRef property(const Proto& proto, StringRef key) {
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return "";
}

/// The strings of a Python list, "['a', 'b']".
SmallVector<std::string> listItems(StringRef text) {
  SmallVector<std::string> items;
  for (size_t open = 0; (open = text.find_first_of("'\"")) != StringRef::npos;) {
    auto [item, rest] = text.drop_front(open + 1).split(text[open]);
    items.push_back(item.str());
    text = rest;
  }
  return items;
}

struct Frame {
  bool isInTorch() const { return file.contains("-packages/torch/"); }

  StringRef file;
  unsigned line = 0;
  bool isForward = false;
  StringRef source;
};

/// The Python stack that made `node`, outermost first.
SmallVector<Frame> stackOf(const onnx::NodeProto& node) {
  SmallVector<Frame> stack;
  for (StringRef text : llvm::split(property(node, "pkg.torch.onnx.stack_trace"), '\n')) {
    text = text.ltrim();
    if (!text.consume_front("File \"")) {
      if (!stack.empty() && stack.back().source.empty()) stack.back().source = text;
      continue;
    }
    auto [file, rest] = text.split("\", line ");
    unsigned line = 0;
    if (!rest.consumeInteger(10, line)) stack.push_back({file, line, rest == ", in forward", ""});
  }
  return stack;
}

StringRef callArguments(const onnx::NodeProto& node) {
  return property(node, "pkg.torch.onnx.fx_node")
      .split("(args = (")
      .second.split("), kwargs")
      .first;
}

/// Whether the model is from the exporter that records each initializer's kind.
bool recordsKinds(const onnx::GraphProto& graph) { return !property(graph, kSignatureKey).empty(); }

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

bool isFloat(const onnx::TensorProto& tensor) {
  using enum onnx::TensorProto::DataType;
  return llvm::is_contained({TensorProto_DataType_FLOAT, TensorProto_DataType_DOUBLE,
                             TensorProto_DataType_FLOAT16, TensorProto_DataType_BFLOAT16},
                            tensor.data_type());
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
  if (kind == "PARAMETER") return isFloat(tensor) ? Role::Parameter : Role::Buffer;
  if (kind == "BUFFER") return Role::Buffer;
  if (!kind.empty() || !isFloat(tensor)) return Role::Constant;
  if (recordsKinds(model.graph())) {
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

std::string madeInitializer(const std::string& name) {
  return "it made the initializer '" + name + "'";
}

/// PyTorch's older exporter renames what it folds, and leaves an Identity for what it merges.
std::string signOfOlderOptimizer(const onnx::GraphProto& graph) {
  llvm::StringSet<> stored;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (tensor.name().starts_with("onnx::")) return madeInitializer(tensor.name());
    stored.insert(tensor.name());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Identity" && node.input_size() == 1 && stored.contains(node.input(0))) {
      return "it merged '" + node.output(0) + "' into '" + node.input(0) + "'";
    }
  }
  return "";
}

/// Whether the call that became `node` has a parameter, "%p_norm_weight", that the file lacks.
bool readsLostParameter(const onnx::NodeProto& node, const llvm::StringSet<>& placeholders) {
  return llvm::any_of(llvm::split(callArguments(node), '%'), [&](StringRef text) {
    const StringRef name = text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    return name.starts_with("p_") && !placeholders.contains(name);
  });
}

}  // namespace

Origin::Origin(const onnx::NodeProto& proto)
    : node(proto.name().empty() && !proto.output().empty() ? proto.output(0) : proto.name()),
      opType(proto.op_type()),
      scopes(listItems(property(proto, "pkg.torch.onnx.name_scopes"))),
      classes(listItems(property(proto, "pkg.torch.onnx.class_hierarchy"))),
      torchArguments(callArguments(proto)) {
  // Both lists end with the operator, and start with the model itself.
  if (!classes.empty()) torchOp = classes.pop_back_val();
  if (!scopes.empty()) scopes.pop_back();
  classes.resize(scopes.size());
  if (!scopes.empty() && scopes.front().empty()) {
    scopes.erase(scopes.begin());
    classes.erase(classes.begin());
  }
  for (const Frame& frame : stackOf(proto)) {
    if (!file.empty() && frame.isInTorch()) continue;
    file = frame.file;
    line = frame.line;
  }
}

std::string Origin::describe() const {
  std::string text = llvm::formatv("node '{0}' ({1})", node, opType);
  if (!scopes.empty()) text += " in " + scopes.back();
  if (!file.empty()) text += llvm::formatv(" at {0}:{1}", file, line).str();
  return text;
}

Location Origin::location(MLIRContext* context) const {
  mlir::Builder builder(context);
  const auto strings = [&](ArrayRef<std::string> texts) {
    return builder.getStrArrayAttr(SmallVector<StringRef>(texts));
  };
  NamedAttrList facts;
  facts.set("node", builder.getStringAttr(node));
  if (!scopes.empty()) {
    facts.set("scopes", strings(scopes));
    facts.set("classes", strings(classes));
  }
  const Location source =
      file.empty() ? builder.getUnknownLoc() : FileLineColLoc::get(context, file, line, 0);
  return NameLoc::get(builder.getStringAttr(scopes.empty() ? "" : scopes.back()),
                      builder.getFusedLoc(source, facts.getDictionary(context)));
}

bool isTemporaryName(StringRef name) {
  return name.consume_front("val_") && llvm::all_of(name, llvm::isDigit);
}

std::vector<Role> initializerRoles(const onnx::ModelProto& model) {
  const auto described = describedValues(model.graph());
  std::vector<Role> roles;
  for (const onnx::TensorProto& tensor : model.graph().initializer()) {
    const onnx::ValueInfoProto* value = described.lookup(tensor.name());
    roles.push_back(
        roleOf(model, tensor, value ? *value : onnx::ValueInfoProto::default_instance()));
  }
  return roles;
}

// The signature lists every name, but not which are one tensor. A module that reads another's
// `weight`, while its own is missing from the file, shares it.
llvm::StringMap<SmallVector<StringRef>> parameterAliases(const onnx::GraphProto& graph) {
  llvm::StringSet<> stored;
  for (const onnx::TensorProto& tensor : graph.initializer()) stored.insert(tensor.name());
  SmallVector<StringRef> missing = signatureTargets(graph, "PARAMETER");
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
  return aliases;
}

SmallVector<StringRef> updatedState(const onnx::GraphProto& graph) {
  SmallVector<StringRef> names = signatureTargets(graph, "BUFFER_MUTATION");
  names.append(signatureTargets(graph, "PARAMETER_MUTATION"));
  return names;
}

// The stack keeps only functions named `forward`. One that belongs to no module around the node,
// and was not called by name, is a Function's. A Function that returns its input leaves no frame.
std::string placeOfCustomFunction(const onnx::NodeProto& node) {
  const SmallVector<Frame> stack = stackOf(node);
  const auto place = [](const Frame& frame) {
    return llvm::formatv("{0}:{1}", frame.file, frame.line).str();
  };
  int64_t unexplained = -std::ssize(Origin(node).scopes) - 1;
  for (const Frame& frame : stack) {
    if (!frame.isInTorch() && frame.source.contains(".apply(")) return place(frame);
    if (frame.isForward) ++unexplained;
    if (&frame != &stack.back() && frame.source.contains(".forward(")) --unexplained;
  }
  // Installed packages call modules that the model does not own, as Hugging Face's rotary does.
  const bool isCustom = unexplained > 0 && !stack.back().file.contains("-packages/");
  return isCustom ? place(stack.back()) : "";
}

bool lacksTorchMetadata(const onnx::ModelProto& model) {
  return model.producer_name() == "pytorch" && !recordsKinds(model.graph());
}

std::string signOfOptimizer(const onnx::ModelProto& model) {
  const onnx::GraphProto& graph = model.graph();
  if (!recordsKinds(graph)) {
    return model.producer_name() == "pytorch" ? signOfOlderOptimizer(graph) : "";
  }
  const auto described = describedValues(graph);
  llvm::StringSet<> placeholders;
  for (const auto& [name, value] : described) {
    placeholders.insert(property(*value, "pkg.torch.onnx.original_node_name"));
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    const onnx::ValueInfoProto* value = described.lookup(tensor.name());
    if (!value || property(*value, kKindKey).empty()) return madeInitializer(tensor.name());
  }
  for (const onnx::NodeProto& node : graph.node()) {
    if (!property(node, "pkg.onnxscript.rewriter.rule_name").empty()) {
      return "it rewrote " + Origin(node).describe();
    }
    if (readsLostParameter(node, placeholders)) {
      return "it merged or dropped a parameter of " + Origin(node).describe();
    }
  }
  return "";
}

}  // namespace meshwright::onnx_import
