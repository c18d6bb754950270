// Moves conversions so that what is copied, sent and multiplied is 16 bits wide. No value changes.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

bool isPartial(Value value) {
  const dist::ShardingAttr sharding = dist::shardingAttrOf(value);
  return sharding && !sharding.getSpec().partial.empty();
}

/// The operands whose elements `op` moves; none if it computes. A broadcast is made where it is
/// used, and so moves nothing.
MutableArrayRef<OpOperand> movedOperands(Operation* op) {
  if (op->getNumResults() != 1 || isa<nn::Repeat>(op) || isPartial(op->getResult(0)) ||
      !(onlyRearranges(op) || isa<nn::Moving>(op)))
    return {};
  const Type element = typeOf(op->getResult(0)).getElementType();
  const MutableArrayRef<OpOperand> moved = op->getOpOperands().take_while(
      [&](const OpOperand& operand) { return typeOf(operand.get()).getElementType() == element; });
  const bool addsUp =
      llvm::any_of(moved, [](const OpOperand& operand) { return isPartial(operand.get()); });
  return addsUp ? MutableArrayRef<OpOperand>() : moved;
}

/// Converts `value` where it lies, just after it is made.
nn::ConvertOp convertInPlace(Value value, Type element) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  auto conversion =
      builder.create<nn::ConvertOp>(value.getLoc(), typeOf(value).clone(element), value);
  const dist::ShardingAttr sharding = dist::shardingAttrOf(value);
  if (sharding) dist::setSharding(conversion, sharding);
  return conversion;
}

void widenAfter(Operation* op) {
  const MutableArrayRef<OpOperand> moved = movedOperands(op);
  const Value first = moved.empty() ? Value() : nn::widenedFrom(moved[0].get());
  if (!first) return;
  const Type half = typeOf(first).getElementType();
  for (OpOperand& operand : moved) {
    const Value narrow = nn::widenedFrom(operand.get());
    if (!narrow || typeOf(narrow).getElementType() != half) return;
    const dist::ShardingAttr mark = dist::shardingAttrOf(operand.get());
    if (mark && mark != dist::shardingAttrOf(narrow)) return;
  }
  for (OpOperand& operand : moved) operand.set(nn::widenedFrom(operand.get()));
  Value result = op->getResult(0);
  const Type wide = typeOf(result).getElementType();
  result.setType(typeOf(result).clone(half));
  const nn::ConvertOp widening = convertInPlace(result, wide);
  result.replaceAllUsesExcept(widening->getResult(0), widening);
}

void narrowEarlier(nn::ConvertOp narrowing) {
  const Value input = narrowing.getInput();
  const dist::ShardingAttr mark = dist::shardingAttrOf(narrowing);
  if (const Value narrow = nn::widenedFrom(input);
      narrow && narrow.getType() == narrowing.getType() &&
      (!mark || mark == dist::shardingAttrOf(narrow))) {
    return narrowing.replaceAllUsesWith(narrow);
  }
  auto reshard = input.getDefiningOp<dist::ReshardOp>();
  if (!reshard || !mark || !input.hasOneUse() || movedOperands(reshard).empty()) return;
  const nn::ConvertOp earlier =
      convertInPlace(reshard.getInput(), narrowing.getType().getElementType());
  reshard.getInputMutable().set(earlier->getResult(0));
  reshard.getResult().setType(narrowing.getType());
  narrowing.replaceAllUsesWith(reshard.getResult());
  narrowEarlier(earlier);
}

Type halfTypeBehind(Value tensor) {
  while (isa_and_present<nn::View, nn::PadOp>(tensor.getDefiningOp())) {
    tensor = tensor.getDefiningOp()->getOperand(0);
  }
  const Value narrow = nn::widenedFrom(tensor);
  return narrow ? typeOf(narrow).getElementType() : Type();
}

}  // namespace

void deferWidening(Block& body) {
  for (Operation* op : opsOf(body)) {
    if (nn::isNarrowing(op)) {
      narrowEarlier(cast<nn::ConvertOp>(op));
    } else {
      widenAfter(op);
    }
  }
  eraseDeadOps(body);
}

Value halfOf(Value tensor) {
  const Type half = halfTypeBehind(tensor);
  if (!half) return nullptr;
  if (const Value narrow = nn::widenedFrom(tensor)) return narrow;
  Operation* view = tensor.getDefiningOp();
  const Value source = halfOf(view->getOperand(0));
  Operation* copy = OpBuilder(view).clone(*view);
  copy->setOperand(0, source);
  copy->getResult(0).setType(typeOf(tensor).clone(half));
  return copy->getResult(0);
}

std::optional<std::array<Value, 2>> halvesOf(Value lhs, Value rhs) {
  const Type half = halfTypeBehind(lhs);
  if (!half || half != halfTypeBehind(rhs)) return std::nullopt;
  return std::array{halfOf(lhs), halfOf(rhs)};
}

LogicalResult narrowReshards(ModuleOp module) {
  Block* body = modelBody(module);
  if (body) deferWidening(*body);
  return success(body != nullptr);
}

}  // namespace meshwright
