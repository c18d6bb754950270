#include "frontend/paddle/graph.h"

#include "frontend/paddle/gradient.h"
#include "runtime/program/data_type.h"

namespace meshwright::paddle_import {
namespace {

using Role = StoredTensor::Role;

template <typename Visit>
void forEachVariable(ArrayRef<Slot> slots, Visit visit) {
  for (const Slot& slot : slots) llvm::for_each(slot.variables, visit);
}

}  // namespace

GraphImporter::GraphImporter(const SavedModel& model, StringRef path, MLIRContext* context,
                             Block& body)
    : model_(model),
      path_(path),
      built_(body),
      builder_(UnknownLoc::get(context), context),
      environment_{model, std::vector<Value>(model.variables.size()), built_},
      origins_(findOrigins(model)) {
  builder_.setInsertionPointToEnd(&body);
}

LogicalResult GraphImporter::fail(const Twine& message) const {
  return emitError(UnknownLoc::get(builder_.getContext()), path_ + ": " + message);
}

LogicalResult GraphImporter::importModel(ArrayRef<Shape> inputShapes) {
  const SmallVector<size_t> ops = neededOps();
  if (failed(checkSupported(ops)) || failed(importSources(inputShapes))) return failure();
  for (const size_t index : ops) {
    if (failed(importOp(model_.ops[index], origins_[index]))) return failure();
  }
  return importSinks();
}

bool GraphImporter::reachesParameters() const {
  return llvm::any_of(llvm::make_second_range(model_.outputs),
                      [&](VariableId id) { return differentiable_.contains(id); });
}

SmallVector<size_t> GraphImporter::neededOps() const {
  DenseSet<VariableId> needed;
  needed.insert_range(llvm::make_second_range(model_.outputs));
  for (const auto& [name, tensor] : model_.stored) needed.insert(tensor.last);
  SmallVector<size_t> ops;
  for (size_t index = model_.ops.size(); index-- > 0;) {
    bool isNeeded = false;
    forEachVariable(model_.ops[index].results,
                    [&](VariableId id) { isNeeded |= needed.contains(id); });
    if (!isNeeded) continue;
    forEachVariable(model_.ops[index].operands, [&](VariableId id) { needed.insert(id); });
    ops.push_back(index);
  }
  std::ranges::reverse(ops);
  return ops;
}

LogicalResult GraphImporter::checkSupported(ArrayRef<size_t> ops) const {
  llvm::MapVector<StringRef, SmallVector<size_t>> unsupported;
  for (const size_t index : ops) {
    const SavedOp& op = model_.ops[index];
    if (!findOp(op.type, model_.isProtobuf) && !findForwardRow(op, model_.isProtobuf)) {
      unsupported[op.type].push_back(index);
    }
  }
  if (unsupported.empty()) return success();
  std::string report;
  for (const auto& [type, uses] : unsupported) {
    report += "\n  " + origins_[uses[0]].describe(model_.ops[uses[0]]);
    if (uses.size() > 1) report += llvm::formatv(", and {0} more", uses.size() - 1).str();
    if (type == "if" || type == "while") {
      report += ": use paddle.where, or an input_spec with static shapes";
    }
  }
  return fail(
      "these ops are not supported; write those parts of the model with the ones that "
      "docs/paddle.md lists:" +
      report);
}

FailureOr<RankedTensorType> GraphImporter::sourceType(const Variable& variable,
                                                      ArrayRef<int64_t> shape) {
  builder_.setLoc(NameLoc::get(builder_.getStringAttr(variable.name)));
  if (const std::string fault = fn::shapeFault(shape); !fault.empty()) {
    return fail("the shape " + listText(shape) + " of '" + variable.name + "' " + fault);
  }
  if (const Type element = elementTypeOf(builder_.getContext(), variable.type)) {
    return RankedTensorType::get(shape, element);
  }
  return fail("'" + variable.name + "' has the type " + Twine(dataTypeName(variable.type)) +
              ", which is not supported; use a float, bool or a signed integer");
}

LogicalResult GraphImporter::importSources(ArrayRef<Shape> inputShapes) {
  for (auto [id, shape] : llvm::zip_equal(model_.inputs, inputShapes)) {
    MW_TRY(const RankedTensorType type, sourceType(model_.variables[id], shape));
    environment_.values[id] = builder_.create<InputOp>(type, model_.variables[id].name);
  }
  for (const auto& [name, tensor] : model_.stored) {
    const Variable& variable = model_.variables[tensor.first];
    MW_TRY(const RankedTensorType type, sourceType(variable, variable.shape));
    Value& value = environment_.values[tensor.first];
    if (tensor.role == Role::Buffer) {
      value = builder_.create<BufferOp>(type, name, nullptr);
    } else {
      value = builder_.create<ParameterOp>(type, name, nullptr, tensor.role == Role::Frozen);
    }
    if (tensor.role == Role::Trained) differentiable_.insert(tensor.first);
    if (!tensor.structuredName.empty() && !model_.stored.contains(tensor.structuredName)) {
      value.getDefiningOp()->setAttr("nn.aliases",
                                     builder_.getStrArrayAttr({tensor.structuredName}));
    }
  }
  return success();
}

LogicalResult GraphImporter::importOp(const SavedOp& op, const Origin& origin) {
  const std::string name = op.type + "_" + std::to_string(typeCounts_[op.type]++);
  builder_.setLoc(origin.location(builder_.getContext(), name));
  std::string fault;
  {
    // The formulas report their faults as errors.
    const ScopedDiagnosticHandler capture(builder_.getContext(), [&](Diagnostic& error) {
      if (fault.empty()) fault = error.str();
    });
    if (std::string own = convert(op); !own.empty()) fault = std::move(own);
  }
  if (fault.empty()) fault = built_.check().message();
  if (!fault.empty()) return fail(origin.describe(op) + ": " + fault);
  finishResults(op, name);
  return success();
}

std::string GraphImporter::convert(const SavedOp& op) {
  bool hasOperands = true;
  forEachVariable(op.operands,
                  [&](VariableId id) { hasOperands &= bool{environment_.values[id]}; });
  if (!hasOperands) return "it reads a secondary result of an earlier op, which is not supported";
  const OpRow* row = findOp(op.type, model_.isProtobuf);
  if (!row)
    return convertPullback(op, *findForwardRow(op, model_.isProtobuf), environment_, builder_);
  const Signature signature(row->signature);
  if (std::string fault = signature.mismatch(op); !fault.empty()) return fault;
  Node node(op, signature, environment_, builder_);
  const Result result = row->convert(node);
  if (succeeded(result) && *result) node.setResult(0, *result);
  return node.fault();
}

void GraphImporter::finishResults(const SavedOp& op, StringRef name) {
  bool isDifferentiable = false;
  forEachVariable(op.operands,
                  [&](VariableId id) { isDifferentiable |= differentiable_.contains(id); });
  forEachVariable(op.results, [&](VariableId id) {
    Value& value = environment_.values[id];
    if (!value || built_.isConstant(value)) return;
    if (!isDifferentiable || !fn::isFloat(builder_(value)) || op.type == "share_data") {
      return nameValue(value, name);
    }
    if (model_.variables[id].stopsGradient && !value.getDefiningOp<BufferOp>()) {
      value = apply<StopGradientOp>(builder_(value));
    } else {
      differentiable_.insert(id);
      nameValue(value, name);
    }
  });
}

void GraphImporter::nameValue(Value value, StringRef name) {
  Operation* op = value.getDefiningOp();
  if (!isa<Source, Derivative>(op) && !op->hasAttr(kNameAttr)) {
    op->setAttr(kNameAttr, builder_.getStringAttr(name));
  }
}

FailureOr<Value> GraphImporter::finalValue(VariableId id, StringRef name) {
  const Value value = environment_.values[id];
  if (!value) return fail("'" + name + "' is a secondary result of an op, which is not supported");
  builder_.setLoc(value.getLoc());
  return value;
}

LogicalResult GraphImporter::importSinks() {
  llvm::StringMap<bool> seen;
  for (const auto& [name, id] : model_.outputs) {
    MW_TRY(const Value value, finalValue(id, name));
    if (seen.try_emplace(name).second) builder_.create<OutputOp>(name, value);
  }
  for (const auto& [name, tensor] : model_.stored) {
    const Value state = environment_.values[tensor.first];
    MW_TRY(const Value next, finalValue(tensor.last, name));
    if (next == state) continue;
    if (tensor.role != Role::Buffer || next.getType() != state.getType()) {
      return fail("the model's forward changes the parameter, or the type, of '" + name +
                  "'; keep what it updates in a buffer of one shape");
    }
    builder_.create<AssignOp>(state, next);
  }
  return success();
}

}  // namespace meshwright::paddle_import
