// Puts a dist.reshard wherever a value is not laid out as its user needs it.
#include "llvm/ADT/StringSet.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Sharding;

constexpr int64_t kLargeBytes = int64_t{4} << 20;

void require(OpOperand& use, const Sharding& needed);

Location because(Location place, const Twine& reason) {
  return withFact(place, kReasonFact, StringAttr::get(place.getContext(), reason));
}

std::string reasonFor(OpOperand& use) {
  Operation* user = use.getOwner();
  if (isa<dist::ShardOp>(user)) {
    const bool isDerived = factOf(user->getLoc(), kDerivedFact) != nullptr;
    return (isDerived ? "a derivative lies like its value, which is marked so at "
                      : "it is marked so at ") +
           describeLocation(annotationOf(user));
  }
  const std::string place = describeLocation(user->getLoc());
  if (isa<nn::AssignOp>(user)) return "the state that it is assigned to lies so, at " + place;
  if (user->getNumResults() == 0) return "a result of the model cannot be partial, at " + place;
  return llvm::formatv("{0} at {1} needs its operand {2} so", user->getName().getStringRef(), place,
                       use.getOperandNumber());
}

/// Weights that are stored in parts, and the input of a product whose weight is split, are gathered
/// by design.
bool isSurprisingGather(Operation* op, Value operand, const Sharding& needed) {
  const auto isSplitWeight = [](Value value) {
    return comesFromState(value) && !dist::shardingOf(value).splitAxes().empty();
  };
  const auto isGatheredAlready = [&](Operation* user) {
    return isa<dist::ReshardOp>(user) && user->isBeforeInBlock(op) &&
           dist::shardingOf(user->getResult(0)) == needed;
  };
  return bytesIn(operand) >= kLargeBytes && llvm::none_of(operand.getUsers(), isGatheredAlready) &&
         needed.splitAxes().empty() && needed.mesh.getRankCount() > 1 &&
         !isCheapToRemake(operand) && !dist::shardingOf(operand).splitAxes().empty() &&
         llvm::none_of(op->getOperands(), isSplitWeight);
}

void warnOfGathers(Operation* op, const OpSharding& choice, llvm::StringSet<>& warned) {
  // The op that it is derived from has had its warning.
  if (factOf(op->getLoc(), kDerivedFact)) return;
  for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
    if (!isSurprisingGather(op, operand, needed) ||
        !warned.insert(describeLocation(op->getLoc())).second) {
      continue;
    }
    emitWarning(op->getLoc()) << op->getName() << " needs a tensor of shape "
                              << listText(shapeOf(operand)) << " whole, so every rank gathers its "
                              << (bytesIn(operand) >> 20) << " MiB from \""
                              << dist::shardingAttrOf(operand).getDimsText()
                              << "\"; split it along another dimension here, or reshard it "
                              << "yourself if that is intended";
  }
}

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
  const Sharding& present = dist::shardingOf(value);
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
  Location place = use.getOwner()->getLoc();
  if (!factOf(place, kReasonFact))
    place = because(reduces ? value.getLoc() : place, reasonFor(use));
  use.set(builder.create<dist::ReshardOp>(place, value, needed.attr()));
}

void conform(Operation* op, Gotten& gotten, llvm::StringSet<>& warned) {
  Value result = op->getResult(0);
  const Sharding& wanted = dist::shardingOf(result);
  if (isa<dist::ShardOp>(op)) {
    require(op->getOpOperand(0), wanted);
    result.replaceAllUsesWith(op->getOperand(0));
    op->erase();
    return;
  }
  if (followsRule(op)) return;
  const OpSharding choice = chooseOpSharding(op, wanted, &gotten);
  warnOfGathers(op, choice, warned);
  for (auto [use, needed] : llvm::zip_equal(op->getOpOperands(), choice.operands)) {
    require(use, needed);
  }
  if (choice.result == wanted) return;
  dist::setSharding(result, choice.result.attr());
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  auto reshard = builder.create<dist::ReshardOp>(
      because(op->getLoc(), op->getName().getStringRef() + " cannot make it so directly"), result,
      wanted.attr());
  result.replaceAllUsesExcept(reshard, reshard);
}

}  // namespace

LogicalResult insertReshards(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body || failed(verifyPropagated(*body))) return failure();
  Gotten gotten;
  llvm::StringSet<> warned;
  for (Operation* op : opsOf(*body)) {
    if (auto assign = dyn_cast<nn::AssignOp>(op)) {
      require(assign.getValueMutable(), dist::shardingOf(assign.getState()));
    } else if (isa<nn::OutputOp, nn::MetricOp>(op)) {
      require(op->getOpOperand(0), dist::shardingOf(op->getOperand(0)).reduced());
    } else if (isa<nn::Shardable>(op) && op->getNumResults() == 1) {
      conform(op, gotten, warned);
    }
  }
  eraseDeadOps(*body);
  return success();
}

}  // namespace meshwright
