// Gives every value a sharding. Splits spread through the ops' factor rules, in both directions,
// into dimensions that are open and still whole. A last sweep settles conflicts and finds the
// partial values.
#include <deque>

#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Sharding;

/// A shared constant would tie the shardings of users that have nothing else in common.
void copyCheapValuesPerUse(Block& body) {
  SmallVector<Operation*> users = opsOf(body);
  while (!users.empty()) {
    Operation* user = users.pop_back_val();
    for (OpOperand& operand : user->getOpOperands()) {
      if (!isCheapToRemake(operand.get()) || dist::shardingAttrOf(operand.get())) continue;
      Operation* copy = OpBuilder(user).clone(*operand.get().getDefiningOp());
      operand.set(copy->getResult(0));
      users.push_back(copy);
    }
  }
  eraseDeadOps(body);
}

class Propagation {
 public:
  Propagation(Block& body, dist::MeshAttr mesh) : ops_(opsOf(body)), mesh_(mesh) {
    for (Operation* op : ops_) {
      for (const Value result : op->getResults()) states_[result] = initialState(result);
      if (auto shardable = dyn_cast<nn::Shardable>(op)) rules_[op] = shardable.getFactorRule();
    }
  }

  void run() {
    // The batch's split claims its axes first, so a weight on the same axes is what gets gathered.
    spread(/*fromState=*/false);
    spread(/*fromState=*/true);
    for (Operation* op : ops_) {
      if (op->getNumResults() == 1) settle(op);
    }
  }

 private:
  struct State {
    Sharding sharding;
    SmallVector<bool> open;  // Per dimension.
  };

  State initialState(Value value) const {
    const dist::ShardingAttr attr = dist::shardingAttrOf(value);
    if (!attr) {
      return {Sharding::replicated(mesh_, shapeOf(value)), SmallVector<bool>(rankOf(value), true)};
    }
    State state{dist::shardingOf(value), SmallVector<bool>(rankOf(value), false)};
    for (auto [open, dim] : llvm::zip(state.open, attr.getSpec().dims)) open = !dim;
    return state;
  }

  void spread(bool fromState) {
    std::deque<Operation*> worklist(ops_.begin(), ops_.end());
    DenseSet<Operation*> listed(ops_.begin(), ops_.end());
    for (; !worklist.empty(); worklist.pop_front()) {
      listed.erase(worklist.front());
      for (const Value changed : spreadThrough(worklist.front(), fromState)) {
        SmallVector<Operation*> neighbours(changed.getUsers());
        neighbours.push_back(changed.getDefiningOp());
        llvm::sort(neighbours, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
        for (Operation* op : neighbours) {
          if (listed.insert(op).second) worklist.push_back(op);
        }
      }
    }
  }

  /// Returns the values that it changed.
  SmallVector<Value> spreadThrough(Operation* op, bool fromState) {
    const auto rule = rules_.find(op);
    if (rule == rules_.end()) return {};
    const SmallVector<Value> tensors = tensorsOf(op);
    FactorSplit split(rule->second, mesh_);
    const auto adopt = [&](size_t position) {
      const Value tensor = tensors[position];
      if (fromState || !isa<nn::ParameterOp, nn::BufferOp>(tensor.getDefiningOp())) {
        split.adopt(position, states_[tensor].sharding);
      }
    };
    if (op->getNumResults() > 0) adopt(op->getNumOperands());
    for (const size_t position : llvm::seq(op->getNumOperands())) adopt(position);

    SmallVector<Value> changed;
    for (auto [position, tensor] : llvm::enumerate(tensors)) {
      if (extend(states_[tensor], split.shardingOf(position, shapeOf(tensor)))) {
        changed.push_back(tensor);
      }
    }
    return changed;
  }

  static bool extend(State& state, const Sharding& offered) {
    bool changed = false;
    for (auto [layout, open, offer] :
         llvm::zip_equal(state.sharding.dims, state.open, offered.dims)) {
      const auto isTaken = [&](int axis) {
        return state.sharding.splitsOver(axis) || state.sharding.isPartialOver(axis);
      };
      if (!open || !layout.empty() || offer.empty() || llvm::any_of(dist::axesOf(offer), isTaken)) {
        continue;
      }
      layout = offer;
      changed = true;
    }
    return changed;
  }

  void settle(Operation* op) {
    const Value result = op->getResult(0);
    Sharding sharding = states_[result].sharding;
    if (isa<nn::Shardable>(op) && !dist::shardingAttrOf(result)) {
      sharding = chooseOpSharding(op, sharding).result;
    }
    dist::setSharding(result, sharding.attr());
  }

  SmallVector<Operation*> ops_;
  dist::MeshAttr mesh_;
  DenseMap<Value, State> states_;
  DenseMap<Operation*, nn::FactorRule> rules_;
};

}  // namespace

LogicalResult propagateShardings(ModuleOp module) {
  Block* body = modelBody(module);
  const dist::MeshAttr mesh = meshOf(module);
  if (!body || !mesh) return failure();
  for (Operation& op : *body) {
    const bool hasRule = isa<nn::Shardable, nn::Source, dist::ReshardOp>(op) || dist::isStep(&op);
    if (op.getNumResults() > 0 && !hasRule) {
      return op.emitOpError("has no sharding rule; run --expand-gradients and --decompose first");
    }
  }
  module->setAttr(dist::kMeshAttr, mesh);
  copyCheapValuesPerUse(*body);
  Propagation(*body, mesh).run();
  return success();
}

}  // namespace meshwright
