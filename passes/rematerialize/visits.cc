#include "passes/rematerialize/visits.h"

namespace meshwright {

Value Visit::again(Value value, Operation* user) {
  if (const Value known = copies.lookupOrNull(value)) return known;
  const Value fresh =
      OpBuilder(user).create<dist::AgainOp>(value.getLoc(), value, number, first, count);
  dist::setSharding(fresh, dist::shardingAttrOf(value));
  copies.map(value, fresh);
  return fresh;
}

Value Visit::copy(Value value, ValueRange operands, Operation* user) {
  Operation* op = OpBuilder(user).clone(*value.getDefiningOp());
  op->setOperands(operands);
  copies.map(value, op->getResult(0));
  return op->getResult(0);
}

Visits::Visits(Block& body, size_t patience)
    : moments_(body, /*splitsWeights=*/false), patience_(patience) {
  for (dist::AgainOp op : body.getOps<dist::AgainOp>()) {
    next_ = std::max(next_, op.getVisitAttr().getInt() + 1);
  }
}

Visit& Visits::of(const void* subject, Operation* user, const void* lane) {
  const OpMoments::Timing& timing = moments_.of(user);
  Task& task = tasks_[{timing.sent.value_or(timing.moment), timing.first, timing.count, lane}];
  auto* found = llvm::find_if(task.recent, [&](auto entry) { return entry.first == subject; });
  Visit* visit = nullptr;
  if (found != task.recent.end()) {
    visit = found->second;
    task.recent.erase(found);
  } else {
    visit = &visits_.emplace_back(Visit{next_++, timing.first, timing.count});
    task.all.push_back(visit);
    if (task.recent.size() == patience_) task.recent.erase(task.recent.begin());
  }
  task.recent.emplace_back(subject, visit);
  return *visit;
}

SmallVector<ArrayRef<Visit*>> Visits::sequences() const {
  SmallVector<ArrayRef<Visit*>> all;
  for (const Task& task : llvm::make_second_range(tasks_)) all.push_back(task.all);
  return all;
}

}  // namespace meshwright
