#include "passes/sharding/propagation.h"

#include <deque>

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"
#include "passes/sharding/reshard_plan.h"

namespace meshwright {
namespace {

using dist::Sharding;

bool usesAxis(const Sharding& sharding, int axis) {
  return sharding.splitsOver(axis) || sharding.isPartialOver(axis);
}

bool extend(Sharding& sharding, ArrayRef<bool> open, const Sharding& offered) {
  bool changed = false;
  for (auto [layout, isOpen, offer] : llvm::zip_equal(sharding.dims, open, offered.dims)) {
    if (!isOpen || !layout.empty() || offer.empty() ||
        llvm::any_of(dist::axesOf(offer), [&](int axis) { return usesAxis(sharding, axis); })) {
      continue;
    }
    layout = offer;
    changed = true;
  }
  return changed;
}

/// Whether a dimension of a weight counts separate products, as that of the experts does.
bool countsProducts(Operation* op, size_t position, size_t dim) {
  auto product = dyn_cast<nn::DotOp>(op);
  return product && product.getEquation().count(product.getTerms()[position][dim]) == 3;
}

}  // namespace

Propagation::Propagation(Block& body, ArrayRef<dist::MeshAttr> meshes) : ops_(opsOf(body)) {
  const DenseMap<Value, dist::MeshAttr> meshOfValue = assignMeshes(body, meshes);
  for (Operation* op : ops_) {
    if (auto shardable = dyn_cast<nn::Shardable>(op)) rules_[op] = shardable.getFactorRule();
    if (op->getNumResults() == 0) continue;
    const Value value = op->getResult(0);
    const dist::MeshAttr mesh = meshOfValue.at(value);
    const dist::ShardingAttr attr = dist::shardingAttrOf(value);
    State state{attr ? dist::shardingOf(value) : Sharding::replicated(mesh, shapeOf(value)),
                SmallVector<bool>(rankOf(value), !attr), attr};
    if (attr) {
      for (auto [open, dim] : llvm::zip(state.open, attr.getSpec().dims)) open = !dim;
    }
    for (const int axis : llvm::seq(static_cast<int>(mesh.getSizes().size()))) {
      state.origins.push_back(usesAxis(state.sharding, axis) ? op : nullptr);
    }
    initial_[value] = std::move(state);
  }
}

void Propagation::run(const DenseSet<StringAttr>& weightsFirst) {
  states_ = initial_;
  for (Operation* op : llvm::make_filter_range(ops_, llvm::IsaPred<dist::ShardOp>)) {
    spreadThrough(op, [&](size_t /*position*/, Value tensor) { return states_[tensor].sharding; });
  }
  for (Operation* op : ops_) claimForWeights(op, weightsFirst);
  spread(/*fromState=*/false);
  spread(/*fromState=*/true);
  for (Operation* op : ops_) {
    if (op->getNumResults() == 1) settle(op);
  }
}

/// Splits only the ops that read a weight. What lies between two of them follows later.
void Propagation::claimForWeights(Operation* op, const DenseSet<StringAttr>& weightsFirst) {
  if (llvm::none_of(op->getOperands(), comesFromState)) return;
  const bool isStillState = op->getNumResults() == 1 && comesFromState(op->getResult(0));
  // A view of a weight takes the weight's split only for the op that reads the view.
  if (isStillState && isa<nn::BroadcastOp>(op) && weightsFirst.empty()) return;
  spreadThrough(op, [&](size_t position, Value tensor) {
    Sharding claimed = states_[tensor].sharding;
    const auto goesFirst = [&](int axis) {
      return weightsFirst.contains(claimed.mesh.getNames()[axis]);
    };
    const bool isWeight = position < op->getNumOperands() && comesFromState(tensor);
    for (auto [dim, layout] : llvm::enumerate(claimed.dims)) {
      const bool claims = isStillState || countsProducts(op, position, dim) ||
                          llvm::all_of(dist::axesOf(layout), goesFirst);
      if (!isWeight || !claims) layout.clear();
    }
    return claimed;
  });
}

void Propagation::spread(bool fromState) {
  const auto offer = [&](size_t /*position*/, Value tensor) {
    const Sharding& sharding = states_[tensor].sharding;
    const bool waits =
        !fromState && comesFromState(tensor) && !tensor.getDefiningOp<nn::BroadcastOp>();
    return waits ? Sharding::replicated(sharding.mesh, sharding.shape) : sharding;
  };
  std::deque<Operation*> worklist(ops_.begin(), ops_.end());
  DenseSet<Operation*> listed(ops_.begin(), ops_.end());
  for (; !worklist.empty(); worklist.pop_front()) {
    listed.erase(worklist.front());
    for (const Value changed : spreadThrough(worklist.front(), offer)) {
      SmallVector<Operation*> neighbours(changed.getUsers());
      neighbours.push_back(changed.getDefiningOp());
      llvm::sort(neighbours, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
      for (Operation* op : neighbours) {
        if (listed.insert(op).second) worklist.push_back(op);
      }
    }
  }
}

SmallVector<Value> Propagation::spreadThrough(Operation* op, Filter offer) {
  const auto rule = rules_.find(op);
  if (rule == rules_.end()) return {};
  const SmallVector<Value> tensors = tensorsOf(op);
  const size_t operands = op->getNumOperands();
  FactorSplit split(rule->second,
                    states_[tensors[op->getNumResults() > 0 ? operands : 0]].sharding.mesh);
  if (op->getNumResults() > 0) split.adopt(operands, offer(operands, tensors.back()));
  for (const size_t position : llvm::seq(operands)) {
    split.adopt(position, offer(position, tensors[position]));
  }

  SmallVector<Value> changed;
  for (auto [position, tensor] : llvm::enumerate(tensors)) {
    State& state = states_[tensor];
    if (extend(state.sharding, state.open,
               onMesh(split.shardingOf(position, shapeOf(tensor)), state.sharding.mesh))) {
      inheritOrigins(tensor, op);
      changed.push_back(tensor);
    }
  }
  return changed;
}

void Propagation::inheritOrigins(Value value, Operation* op) {
  State& state = states_[value];
  for (const int axis : llvm::seq(static_cast<int>(state.origins.size()))) {
    if (state.origins[axis] || !usesAxis(state.sharding, axis)) continue;
    for (const Value tensor : tensorsOf(op)) {
      const State& other = states_[tensor];
      if (other.sharding.mesh.getSizes() != state.sharding.mesh.getSizes()) continue;
      if (!state.origins[axis]) state.origins[axis] = other.origins[axis];
    }
  }
}

void Propagation::settle(Operation* op) {
  const Value result = op->getResult(0);
  State& state = states_[result];
  if (isa<nn::Shardable>(op) && !state.annotation) {
    const bool isResultFree = llvm::all_of(result.getUsers(), llvm::IsaPred<nn::OutputOp>);
    state.sharding = chooseOpSharding(op, state.sharding, isResultFree).result;
    inheritOrigins(result, op);
  }
  dist::setSharding(result, state.sharding.attr());
}

int64_t Propagation::traffic() const {
  DenseSet<std::pair<Value, Attribute>> resharded;
  int64_t total = 0;
  const auto require = [&](Value value, const Sharding& needed) {
    if (resharded.insert({value, needed.attr()}).second) total += costOfGetting(value, needed);
  };
  for (Operation* op : ops_) {
    if (auto gradient = dyn_cast<nn::GradientOp>(op)) {
      require(gradient.getValue(), states_.at(gradient.getParameter()).sharding);
    } else if (isa<dist::ShardOp, dist::ReshardOp>(op)) {
      require(op->getOperand(0), states_.at(op->getResult(0)).sharding);
    } else if (isa<nn::OutputOp>(op)) {
      require(op->getOperand(0), states_.at(op->getOperand(0)).sharding.reduced());
    } else if (rules_.contains(op)) {
      const Sharding& wanted = states_.at(op->getResult(0)).sharding;
      const OpSharding choice = chooseOpSharding(op, wanted);
      for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
        require(operand, needed);
      }
      total += reshardCost(choice.result, wanted);
    }
  }
  return total;
}

void Propagation::recordOrigins() const {
  SmallVector<std::pair<Operation*, Attribute>> found;
  for (Operation* op : ops_) {
    if (op->getNumResults() == 0) continue;
    const State& state = states_.at(op->getResult(0));
    // What an earlier run has settled looks like an annotation now, and has its origins already.
    if (state.annotation && factOf(op->getLoc(), kOriginsFact)) continue;
    NamedAttrList origins;
    for (auto [axis, name, origin] :
         llvm::enumerate(state.sharding.mesh.getNames(), state.origins)) {
      if (!origin || !usesAxis(state.sharding, static_cast<int>(axis))) continue;
      auto earlier = cast_if_present<DictionaryAttr>(factOf(origin->getLoc(), kOriginsFact));
      const Attribute known = earlier ? earlier.get(name) : nullptr;
      origins.set(
          name, known ? known
                      : StringAttr::get(op->getContext(), describeLocation(annotationOf(origin))));
    }
    if (!origins.empty()) found.emplace_back(op, origins.getDictionary(op->getContext()));
  }
  for (auto [op, origins] : found) op->setLoc(withFact(op->getLoc(), kOriginsFact, origins));
}

}  // namespace meshwright
