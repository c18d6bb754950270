#include "frontend/paddle/gradient.h"

namespace meshwright::paddle_import {
namespace {

constexpr StringLiteral kSuffix = "_grad";

SmallVector<VariableId> variablesIn(ArrayRef<Slot> slots) {
  SmallVector<VariableId> all;
  for (const Slot& slot : slots) llvm::append_range(all, slot.variables);
  return all;
}

/// A pullback reads some of its forward op's operands and results, and then the seed.
std::pair<const SavedOp*, VariableId> findForwardAndSeed(const SavedOp& op,
                                                         const SavedModel& model) {
  for (const SavedOp& forward : llvm::reverse(ArrayRef(model.ops.data(), &op))) {
    if (forward.type != StringRef(op.type).drop_back(kSuffix.size())) continue;
    SmallVector<VariableId> known = variablesIn(forward.operands);
    known.append(variablesIn(forward.results));
    SmallVector<VariableId> rest = variablesIn(op.operands);
    const size_t count = rest.size();
    llvm::erase_if(rest, [&](VariableId id) { return llvm::is_contained(known, id); });
    if (rest.size() == 1 && count > 1) return {&forward, rest[0]};
  }
  return {nullptr, 0};
}

/// Where `op` puts the gradients of the forward op's operand at `position`.
ArrayRef<VariableId> gradientsOf(const SavedOp& op, const Slot& operand, size_t position) {
  for (auto [index, result] : llvm::enumerate(op.results)) {
    if (result.name.empty() ? index == position : result.name == operand.name + "@GRAD") {
      return result.variables;
    }
  }
  return {};
}

}  // namespace

const OpRow* findForwardRow(const SavedOp& op, bool isFromProtobuf) {
  StringRef type = op.type;
  // A dropout that is converted anew would draw other numbers.
  if (!type.consume_back(kSuffix) || type == "dropout") return nullptr;
  const OpRow* row = findOp(type, isFromProtobuf);
  return row && !row->signature.contains("->") ? row : nullptr;
}

std::string convertPullback(const SavedOp& op, const OpRow& row, Environment& environment,
                            nn::Builder& builder) {
  const auto [forward, seed] = findForwardAndSeed(op, environment.model);
  if (!forward) return "the op that it differentiates cannot be found";
  const Signature signature(row.signature);
  if (std::string fault = signature.mismatch(*forward); !fault.empty()) return fault;

  // In x * x each operand has a gradient of its own, so each becomes a new variable.
  Environment apart = environment;
  SavedOp again = *forward;
  SmallVector<Value> variables;
  SmallVector<VariableId> targets;
  for (auto [position, operand] : llvm::enumerate(again.operands)) {
    if (!llvm::all_of(operand.variables, [&](VariableId id) { return apart.values[id]; })) {
      return "the op that it differentiates is not needed by any output";
    }
    for (auto [id, target] : llvm::zip(operand.variables, gradientsOf(op, operand, position))) {
      if (!fn::isFloat(builder(apart.values[id]))) continue;
      variables.push_back(builder.make<WatchOp>(apart.values[id]));
      targets.push_back(target);
      id = static_cast<VariableId>(apart.values.size());
      apart.values.push_back(variables.back());
    }
  }
  Node node(again, signature, apart, builder);
  const Result y = row.convert(node);
  if (!node.fault().empty()) return node.fault();
  const Value cotangent = environment.values[seed];
  if (failed(y) || !*y || variables.empty() || elementsIn(*y) != elementsIn(cotangent)) {
    return "its operands do not fit the op that it differentiates";
  }
  const Tensor shaped = reshape(convert(builder(cotangent), y->elementType()), y->shape());
  auto gradients = builder.create<GradOp>(ValueRange(variables).getTypes(), y->value(),
                                          shaped.value(), variables,
                                          /*create_graph=*/true, /*allow_unused=*/true);
  for (auto [target, gradient] : llvm::zip_equal(targets, gradients.getResults())) {
    environment.values[target] = gradient;
  }
  return "";
}

}  // namespace meshwright::paddle_import
