// Puts a dist.reshard wherever a value is not laid out as its user needs it.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Sharding;

void require(OpOperand& use, const Sharding& needed);

/// A copy of a fill or a broadcast that is made as `needed` in the first place, if that can be.
Value remake(Operation* op, const Sharding& needed, Operation* user) {
  const bool isPartialZero =
      nn::isFilledWith(op->getResult(0), 0) && needed.reduction == nn::Reduction::Sum;
  const nn::FactorRule rule = cast<nn::Shardable>(op).getFactorRule();
  FactorSplit split(rule, needed.mesh);
  split.adopt(op->getNumOperands(), needed);
  if (!needed.partial.empty() && !isPartialZero) return nullptr;
  Operation* copy = OpBuilder(user).clone(*op);
  dist::setSharding(copy->getResult(0), needed.attr());
  for (OpOperand& operand : copy->getOpOperands()) {
    require(operand, split.shardingOf(operand.getOperandNumber(), shapeOf(operand.get())));
  }
  return copy->getResult(0);
}

void require(OpOperand& use, const Sharding& needed) {
  const Value value = use.get();
  const Sharding present = dist::shardingOf(value);
  if (present == needed) return;
  if (isCheapToRemake(value)) {
    if (const Value copy = remake(value.getDefiningOp(), needed, use.getOwner())) {
      use.set(copy);
      return;
    }
  }
  // A reduction starts as soon as it can, to overlap what follows. Anything else waits for its
  // user, since it may grow the value.
  OpBuilder builder(use.getOwner());
  const bool reduces = !present.partial.empty();
  if (reduces) builder.setInsertionPointAfterValue(value);
  const Location place = reduces ? value.getLoc() : use.getOwner()->getLoc();
  use.set(builder.create<dist::ReshardOp>(place, value, needed.attr()));
}

void conform(Operation* op) {
  Value result = op->getResult(0);
  const Sharding wanted = dist::shardingOf(result);
  if (isa<dist::ShardOp>(op)) {
    require(op->getOpOperand(0), wanted);
    result.replaceAllUsesWith(op->getOperand(0));
    op->erase();
    return;
  }
  if (followsRule(op)) return;
  const OpSharding choice = chooseOpSharding(op, wanted);
  for (auto [use, needed] : llvm::zip_equal(op->getOpOperands(), choice.operands)) {
    require(use, needed);
  }
  if (choice.result == wanted) return;
  dist::setSharding(result, choice.result.attr());
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  auto reshard = builder.create<dist::ReshardOp>(op->getLoc(), result, wanted.attr());
  result.replaceAllUsesExcept(reshard, reshard);
}

}  // namespace

LogicalResult insertReshards(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  for (Operation* op : opsOf(*body)) {
    if (op->getNumResults() > 0 && !dist::shardingAttrOf(op->getResult(0))) {
      return op->emitOpError("has no sharding; run --propagate-shardings first");
    }
    if (auto assign = dyn_cast<nn::AssignOp>(op)) {
      require(assign.getValueMutable(), dist::shardingOf(assign.getState()));
    } else if (isa<nn::OutputOp, nn::MetricOp>(op)) {
      require(op->getOpOperand(0), dist::shardingOf(op->getOperand(0)).reduced());
    } else if (isa<nn::Shardable>(op) && op->getNumResults() == 1) {
      conform(op);
    }
  }
  eraseDeadOps(*body);
  return success();
}

}  // namespace meshwright
