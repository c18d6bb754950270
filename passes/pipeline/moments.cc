#include "passes/pipeline/moments.h"

#include "passes/locations.h"

namespace meshwright {

OpMoments::OpMoments(Block& step, bool splitsWeights) {
  const bool hasStages = llvm::any_of(step, [](Operation& op) { return dist::leavesMesh(&op); });
  for (Operation& op : step.without_terminator()) findEarliest(op, hasStages);
  for (Operation& op : llvm::reverse(step.without_terminator())) putOff(op, splitsWeights);
}

void OpMoments::findEarliest(Operation& op, bool hasStages) {
  Timing timing;
  if (auto again = dyn_cast<dist::AgainOp>(op)) {
    timing.first = static_cast<int64_t>(again.getFirst());
    timing.count = static_cast<int64_t>(again.getCount());
  } else if (isLoopEdge(&op)) {
    timing.first = op.getAttrOfType<IntegerAttr>("first").getInt();
    timing.count = op.getAttrOfType<IntegerAttr>("count").getInt();
  }
  for (const Value operand : op.getOperands()) {
    const Timing& source = timings_.at(operand.getDefiningOp());
    Moment ready = source.moment;
    if (endsSweep(operand.getDefiningOp())) {
      ready = {source.moment.sweep + 1};
    } else if (source.count > 0) {
      std::tie(timing.first, timing.count) = std::pair(source.first, source.count);
    }
    timing.moment = std::max(timing.moment, ready);
  }
  if (timing.count > 0 && dist::leavesMesh(&op)) {
    timing.sent = timing.moment;
    ++timing.moment.crossings;
  }
  if (timing.count > 0 && hasStages && !dist::isStep(&op) && factOf(op.getLoc(), kDerivedFact)) {
    timing.moment.isDerivative = true;
  }
  if (timing.count > 0) sweepCount_ = std::max(sweepCount_, timing.moment.sweep + 1);
  timings_[&op] = timing;
}

void OpMoments::putOff(Operation& op, bool splitsWeights) {
  Timing& timing = timings_[&op];
  if (endsSweep(&op)) {
    timing.moment.onlyAddsUp = splitsWeights && timing.moment.isDerivative;
    return;
  }
  std::optional<Moment> first;
  bool isShared = false;
  for (Operation* user : op.getUsers()) {
    const Timing& use = timings_.at(user);
    const Moment needed = use.sent.value_or(use.moment);
    isShared |= first && *first != needed;
    first = std::min(first.value_or(needed), needed);
  }
  if (timing.count == 0) {
    timing.moment = {first ? first->sweep : sweepCount_};
  } else if (first) {
    timing.moment = *first;
    timing.moment.onlyAddsUp &= !isShared;
  }
}

}  // namespace meshwright
