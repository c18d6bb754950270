#include "frontend/onnx/graph.h"

#include "dialects/limits.h"
#include "frontend/onnx/local_functions.h"
#include "frontend/onnx/ops/table.h"
#include "frontend/onnx/schema.h"
#include "llvm/ADT/StringSet.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

constexpr int64_t kMostListedElements = 1024;

std::string typeText(Value tensor) {
  return "tensor(" + onnxTypeName(elementTypeToOnnx(typeOf(tensor).getElementType())) + ")";
}

std::string typeText(const Entry& entry) {
  if (entry.tensor) return typeText(entry.tensor);
  return "seq(" + (entry.sequence.empty() ? "tensor(float)" : typeText(entry.sequence[0])) + ")";
}

/// The importer's own errors have no location. Those of frontend/functions have, and gain the node.
Result runConverter(Converter converter, Node& node) {
  std::string fault;
  Result result;
  {
    const ScopedDiagnosticHandler capture(node.builder().getContext(), [&](Diagnostic& error) {
      if (error.getSeverity() != DiagnosticSeverity::Error ||
          isa<UnknownLoc>(error.getLocation())) {
        return failure();
      }
      fault = error.str();
      return success();
    });
    result = converter(node);
  }
  if (fault.empty()) return result;
  return node.invalid("{0}", fault);
}

}  // namespace

GraphImporter::GraphImporter(const ModelFile& file, const Devices& devices, MLIRContext* context,
                             Block& body, TensorSet& weights)
    : file_(file),
      devices_(devices),
      weights_(weights),
      builder_(UnknownLoc::get(context), context),
      reader_(file),
      variables_(variableNames(file.model->graph())),
      built_(body) {
  builder_.setInsertionPointToEnd(&body);
}

LogicalResult GraphImporter::fail(const Twine& message) const {
  return emitError(UnknownLoc::get(builder_.getContext()), file_.path + ": " + message);
}

LogicalResult GraphImporter::importModel(const InputShapes& shapes) {
  const onnx::GraphProto& graph = file_.model->graph();
  if (const std::string report = describeUnsupported(graph); !report.empty()) return fail(report);
  if (failed(importSources(shapes)) || failed(importNodes(graph, file_.opset, nullptr))) {
    return failure();
  }
  if (failed(importOutputs())) return failure();
  for (auto [buffer, next] : updates_) {
    builder_.setLoc(next.getLoc());
    builder_.create<nn::AssignOp>(buffer, next);
  }
  return success();
}

LogicalResult GraphImporter::importSources(const InputShapes& shapes) {
  const onnx::GraphProto& graph = file_.model->graph();
  const absl::StatusOr<InputTypes> inputs = bindInputs(builder_.getContext(), graph, shapes);
  if (!inputs.ok()) return fail(inputs.status().message());
  for (const auto& [name, type] : *inputs) {
    builder_.setLoc(NameLoc::get(builder_.getStringAttr(name)));
    bind(name, {builder_.create<nn::InputOp>(type, name)});
  }
  const auto aliases = parameterAliases(graph);
  for (auto [proto, role] : llvm::zip_equal(graph.initializer(), initializerRoles(file_))) {
    builder_.setLoc(NameLoc::get(builder_.getStringAttr(proto.name())));
    const absl::StatusOr<Value> value = importTensor(proto, role, proto.name());
    if (!value.ok())
      return fail("initializer '" + proto.name() + "': " + Twine(value.status().message()));
    if (const auto names = aliases.lookup(proto.name());
        role == Role::Parameter && !names.empty()) {
      value->getDefiningOp()->setAttr("nn.aliases", builder_.getStrArrayAttr(names));
    }
    bind(proto.name(), {*value});
  }
  return success();
}

absl::StatusOr<Value> GraphImporter::importTensor(const onnx::TensorProto& proto, Role role,
                                                  const std::string& name) {
  if (const Value known = stored_.lookup(&proto)) return known;
  const bool isAbsent = graphs_.empty() && file_.absent.contains(name);
  MW_ASSIGN_OR_RETURN(HostTensor tensor, isAbsent ? describeTensor(proto) : reader_.read(proto));
  MW_ASSIGN_OR_RETURN(Type element, elementTypeFromOnnx(builder_.getContext(), proto.data_type()));
  const auto type = RankedTensorType::get(tensor.shape, element);
  if (role == Role::Constant && !isAbsent && type.getNumElements() <= kMostListedElements) {
    const DenseElementsAttr values = toAttribute(tensor, type);
    PageTrail().passed(tensor.data);
    return builder_.constant(values).value();
  }
  // Sibling subgraphs may use the same name.
  std::string label = name;
  while (weights_.contains(label)) label = name + uniqueSuffix();
  if (!isAbsent) weights_[label] = std::move(tensor);
  Value& stored = stored_[&proto];
  if (role == Role::Parameter) {
    return stored = builder_.create<nn::ParameterOp>(type, label, nullptr, false);
  }
  return stored = builder_.create<nn::BufferOp>(type, label, nullptr);
}

LogicalResult GraphImporter::importNodes(const onnx::GraphProto& graph, int opset,
                                         const Origin* caller) {
  const Location outer = builder_.getLoc();
  graphs_.push_back(&graph);
  for (const onnx::NodeProto& proto : graph.node()) {
    if (failed(importNode(proto, opset, caller))) return failure();
  }
  graphs_.pop_back();
  builder_.setLoc(outer);
  return success();
}

LogicalResult GraphImporter::importNode(const onnx::NodeProto& proto, int opset,
                                        const Origin* caller) {
  const Origin origin = caller ? *caller : Origin(proto);
  opset = opsetOf(proto, opset);
  ++nodes_;
  const Converter converter = findConverter(proto);
  if (!converter) {
    return fail(origin.describe() + " needs the operator " + proto.op_type() +
                ", which is not supported; write that part of the model with other operators");
  }
  if (failed(checkInputs(proto, opset, origin))) return failure();
  if (!caller) builder_.setLoc(devices_.staged(proto, origin.location(builder_.getContext())));
  MW_TRY(const Bindings unmarked, markTensors(proto, proto.input(), origin));
  Node node(*this, proto, origin, opset);
  if (failed(checkProgress(node))) return failure();
  const Result result = runConverter(converter, node);
  if (failed(result)) return failure();
  if (*result) node.setOutput(0, *result);
  if (failed(checkProgress(node))) return failure();
  if (!caller && reevaluating_.empty()) nameResults(proto);
  for (auto [name, tensor] : llvm::reverse(unmarked)) entries_[name].tensor = tensor;
  return markTensors(proto, proto.output(), origin);
}

LogicalResult GraphImporter::checkInputs(const onnx::NodeProto& proto, int opset,
                                         const Origin& origin) {
  std::vector<std::string> types;
  for (const std::string& name : proto.input()) {
    const Entry* entry = name.empty() ? nullptr : find(name);
    if (!name.empty() && !entry) {
      return fail(origin.describe() + " reads '" + name +
                  "', which no input, initializer or earlier node defines; export the model again");
    }
    tensorUses_ += 1 + (entry ? std::ssize(entry->sequence) : 0);
    types.push_back(entry ? typeText(*entry) : "");
  }
  const absl::Status status = checkAgainstSchema(proto, opset, types);
  if (status.ok()) return success();
  return fail(origin.describe() + ": " + Twine(status.message()) +
              "; export the model again, with opset_version=20 or later");
}

LogicalResult GraphImporter::checkProgress(const Node& node) {
  if (const absl::Status status = built_.check(); !status.ok()) return node.fail(status.message());
  for (const auto& [count, most, noun] :
       {std::tuple(nodes_, limits::kMostOps, "nodes"),
        std::tuple(rounds_, limits::kMostRoundsInAll, "rounds of loops and branches"),
        std::tuple(tensorUses_, limits::kMostTensorUses, "uses of tensors")}) {
    if (count <= most) continue;
    return node.fail("with it the model passes the limit of " + Twine(most) + " " + noun +
                     "; shorten its loops and sequences, which are unrolled");
  }
  return success();
}

// Constants get no names, which would keep equal ones apart.
void GraphImporter::nameResults(const onnx::NodeProto& proto) {
  for (const std::string& name : proto.output()) {
    const Entry* entry = name.empty() || isTemporaryName(name) ? nullptr : find(name);
    Value value = entry ? entry->tensor : nullptr;
    while (value && value.getDefiningOp<nn::WatchOp>())
      value = value.getDefiningOp()->getOperand(0);
    if (!value || built_.isConstant(value)) continue;
    Operation* op = value.getDefiningOp();
    if (!isa<nn::Source, nn::Derivative>(op) && !op->hasAttr(nn::kNameAttr)) {
      op->setAttr(nn::kNameAttr, builder_.getStringAttr(name));
    }
  }
}

LogicalResult GraphImporter::importOutputs() {
  llvm::StringSet<> seen;
  for (const onnx::ValueInfoProto& output : file_.model->graph().output()) {
    const Entry* entry = find(output.name());
    if (!entry || !entry->tensor) {
      return fail("output '" + output.name() +
                  (entry ? "' is a sequence; return its tensors one by one"
                         : "' is computed by no node; export the model again"));
    }
    const onnx::TypeProto::Tensor& declared = output.type().tensor_type();
    if (declared.has_shape() && !agrees(declared.shape(), shapeOf(entry->tensor))) {
      emitWarning(builder_.getUnknownLoc())
          << file_.path << ": output '" << output.name() << "' is declared as "
          << declaredShapeText(declared.shape()) << ", but its nodes give "
          << listText(shapeOf(entry->tensor)) << ", which is what it gets";
    }
    if (!seen.insert(output.name()).second) continue;
    builder_.setLoc(entry->tensor.getLoc());
    builder_.create<nn::OutputOp>(output.name(), entry->tensor);
  }
  return success();
}

void GraphImporter::bind(StringRef name, Entry entry) {
  if (entry.tensor && variables_.contains(name) && fn::isFloat(builder_(entry.tensor))) {
    auto source = entry.tensor.getDefiningOp<nn::Source>();
    if (!source || source.getLabel() != name)
      entry.tensor = builder_.make<nn::WatchOp>(entry.tensor);
  }
  tensorUses_ += 1 + std::ssize(entry.sequence);
  entries_[name] = std::move(entry);
}

const Entry* GraphImporter::find(StringRef name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

}  // namespace meshwright::onnx_import
