#include "passes/sharding/propagation.h"

#include <deque>

#include "dialects/dist/remembered.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"
#include "passes/sharding/reshard_plan.h"

namespace meshwright {
namespace {

using dist::Interned;
using dist::Sharding;

bool usesAxis(const Sharding& sharding, int axis) {
  return sharding.splitsOver(axis) || sharding.isPartialOver(axis);
}

const Interned* replicatedOn(dist::MeshAttr mesh, ArrayRef<int64_t> shape) {
  return dist::remembered(mesh.getContext(), dist::Facts(mesh, shape),
                          [&] { return &intern(Sharding::replicated(mesh, shape)); });
}

/// Whole in the dimensions for which `keeps` does not hold.
const Interned* onlyInDims(const Interned* sharding, function_ref<bool(size_t)> keeps) {
  SmallVector<size_t> dropped;
  for (auto [dim, layout] : llvm::enumerate(sharding->dims)) {
    if (!layout.empty() && !keeps(dim)) dropped.push_back(dim);
  }
  if (dropped.empty()) return sharding;
  return dist::remembered(sharding->mesh.getContext(), dist::Facts(sharding, dropped), [&] {
    Sharding rest = *sharding;
    for (const size_t dim : dropped) rest.dims[dim].clear();
    return &intern(rest);
  });
}

/// Splits open dimensions as `offered` does, or further, except over the axes that are `barred`.
Sharding extended(Sharding sharding, ArrayRef<bool> open, const Sharding& offered,
                  ArrayRef<bool> barred) {
  const auto isTaken = [&](int axis) { return usesAxis(sharding, axis) || barred[axis]; };
  for (auto [layout, isOpen, offer, size] :
       llvm::zip_equal(sharding.dims, open, offered.dims, sharding.shape)) {
    if (!isOpen || offer.empty() || offer == layout) continue;
    if (layout.empty()) {
      layout = withoutAxes(sharding.mesh, offer, size, isTaken);
    } else if (const auto more = dist::axesBeyond(sharding.mesh.getSizes(), offer, layout);
               more && llvm::none_of(*more, isTaken)) {
      layout = offer;
    }
  }
  return sharding;
}

/// What the rule makes of the `offers` of an op's tensors, for each of them.
SmallVector<const Interned*> impliedBy(const nn::FactorRule& rule, ArrayRef<const Interned*> offers,
                                       size_t operands) {
  const bool hasResult = offers.size() > operands;
  FactorSplit split(rule, offers[hasResult ? operands : 0]->mesh);
  if (hasResult) split.adopt(operands, *offers.back());
  for (const size_t position : llvm::seq(operands)) split.adopt(position, *offers[position]);
  for (auto [position, offer] : llvm::enumerate(offers)) split.refine(position, *offer);
  SmallVector<const Interned*> implied;
  for (auto [position, offer] : llvm::enumerate(offers)) {
    implied.push_back(&intern(onMesh(split.shardingOf(position, offer->shape), offer->mesh)));
  }
  return implied;
}

}  // namespace

Propagation::Propagation(Block& body, ArrayRef<dist::MeshAttr> meshes) : ops_(opsOf(body)) {
  const DenseMap<Value, dist::MeshAttr> meshOfValue =
      isMicroBatchMesh(meshes[0]) ? DenseMap<Value, dist::MeshAttr>() : assignMeshes(body, meshes);
  initial_.reserve(ops_.size());
  for (Operation* op : ops_) {
    if (op->getNumResults() == 0) continue;
    const Value value = op->getResult(0);
    const dist::MeshAttr mesh = meshOfValue.lookup_or(value, meshes[0]);
    const dist::ShardingAttr attr = dist::shardingAttrOf(value);
    State state{attr ? &dist::internedOf(value) : replicatedOn(mesh, shapeOf(value)),
                SmallVector<bool, 8>(rankOf(value), !attr), attr};
    if (attr) {
      for (auto [open, dim] : llvm::zip(state.open, attr.getSpec().dims)) open = !dim;
    }
    for (const int axis : llvm::seq(static_cast<int>(mesh.getSizes().size()))) {
      state.origins.push_back(usesAxis(*state.sharding, axis) ? op : nullptr);
    }
    initial_[value] = std::move(state);
  }
}

void Propagation::run(const DenseSet<StringAttr>& weightsFirst) {
  states_ = initial_;
  weightsFirst_ = weightsFirst;
  for (Operation* op : llvm::make_filter_range(ops_, llvm::IsaPred<dist::ShardOp>)) {
    spreadThrough(op, [&](size_t /*position*/, Value tensor) { return states_[tensor].sharding; });
  }
  for (Operation* op : ops_) claimForExperts(op);
  if (!weightsFirst.empty()) {
    spread([&](size_t /*position*/, Value tensor) { return givenByWeights(tensor); });
  }
  spread([&](size_t /*position*/, Value tensor) {
    const Interned* sharding = states_[tensor].sharding;
    const bool waits = comesFromState(tensor) && !tensor.getDefiningOp<nn::Repeat>();
    return waits ? replicatedOn(sharding->mesh, sharding->shape) : sharding;
  });
  spread([&](size_t /*position*/, Value tensor) { return states_[tensor].sharding; });
  gotten_.clear();
  for (Operation* op : ops_) {
    if (op->getNumResults() == 1) settle(op);
  }
}

/// Splits only the products with a stack of weights. What lies between two of them follows later.
void Propagation::claimForExperts(Operation* op) {
  if (llvm::none_of(op->getOperands(), comesFromState) || isa<nn::Repeat>(op)) return;
  auto product = dyn_cast<nn::Contraction>(op);
  const bool isStillState = op->getNumResults() == 1 && comesFromState(op->getResult(0));
  spreadThrough(op, [&](size_t position, Value tensor) {
    const bool isWeight = position < op->getNumOperands() && comesFromState(tensor);
    return onlyInDims(states_[tensor].sharding, [&](size_t dim) {
      return isWeight && (isStillState ||
                          (product && product.countsProducts(position, static_cast<int64_t>(dim))));
    });
  });
}

const Interned* Propagation::givenByWeights(Value value) const {
  const State& state = states_.at(value);
  const auto isOthers = [&](int axis) {
    Operation* origin = state.origins[axis];
    return !weightsFirst_.contains(state.sharding->mesh.getNames()[axis]) || !origin ||
           !comesFromState(origin->getResult(0));
  };
  return onlyInDims(state.sharding, [&](size_t dim) {
    return llvm::none_of(dist::axesOf(state.sharding->dims[dim]), isOthers);
  });
}

void Propagation::spread(Filter offer) {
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
  const SmallVector<Value> tensors = tensorsOf(op);
  const auto isOpen = [&](Value tensor) { return llvm::is_contained(states_[tensor].open, true); };
  if (!isa<nn::Shardable>(op) || llvm::none_of(tensors, isOpen)) return {};
  const nn::FactorRule*& rule = rules_[op];
  if (!rule) rule = &internedRuleOf(op);
  const size_t operands = op->getNumOperands();
  MLIRContext* context = op->getContext();
  SmallVector<const Interned*> offers;
  for (auto [position, tensor] : llvm::enumerate(tensors))
    offers.push_back(offer(position, tensor));
  const auto& implied = dist::remembered(context, dist::Facts(rule, offers, operands),
                                         [&] { return impliedBy(*rule, offers, operands); });

  SmallVector<Value> changed;
  for (auto [tensor, offered] : llvm::zip_equal(tensors, implied)) {
    State& state = states_[tensor];
    if (offered == state.sharding) continue;
    // What a split weight needs whole, every rank can read for itself.
    const bool staysWhole = tensor.getDefiningOp<nn::InputOp>() && !isFloatTensor(tensor);
    const auto barred = llvm::map_to_vector(offered->mesh.getNames(), [&](StringAttr axis) {
      return staysWhole && weightsFirst_.contains(axis);
    });
    const Interned* next = dist::remembered(
        context, dist::Facts(state.sharding, state.open, offered, barred),
        [&] { return &intern(extended(*state.sharding, state.open, *offered, barred)); });
    if (std::exchange(state.sharding, next) == next) continue;
    inheritOrigins(tensor, op, offer);
    changed.push_back(tensor);
  }
  return changed;
}

void Propagation::inheritOrigins(Value value, Operation* op, Filter offer) {
  State& state = states_[value];
  for (const int axis : llvm::seq(static_cast<int>(state.origins.size()))) {
    if (state.origins[axis] || !usesAxis(*state.sharding, axis)) continue;
    const StringAttr name = state.sharding->mesh.getNames()[axis];
    for (auto [position, tensor] : llvm::enumerate(tensorsOf(op))) {
      const State& other = states_[tensor];
      const ArrayRef<StringAttr> names = other.sharding->mesh.getNames();
      const auto same = static_cast<int>(llvm::find(names, name) - names.begin());
      if (state.origins[axis] || same == std::ssize(names) ||
          !usesAxis(*offer(position, tensor), same))
        continue;
      state.origins[axis] = other.origins[same];
    }
  }
}

void Propagation::settle(Operation* op) {
  const Value result = op->getResult(0);
  State& state = states_[result];
  if (isa<nn::Shardable>(op) && !state.annotation) {
    const bool isResultFree = llvm::all_of(result.getUsers(), llvm::IsaPred<nn::OutputOp>);
    const InternedChoice& choice = chooseInterned(op, *state.sharding, &gotten_, isResultFree);
    // One user may let a partial sum pass. Several had better share one reduce-scatter.
    const bool isScattered =
        !llvm::all_equal(result.getUsers()) && llvm::any_of(choice.result->partial, [&](int axis) {
          return state.sharding->splitsOver(axis);
        });
    if (!isScattered) state.sharding = choice.result;
    inheritOrigins(result, op,
                   [&](size_t /*position*/, Value tensor) { return states_[tensor].sharding; });
  }
  dist::setSharding(result, state.sharding->attribute);
}

int64_t Propagation::traffic() const {
  Gotten gotten;
  Gotten seen;
  int64_t total = 0;
  const auto require = [&](Value value, const Interned* needed) {
    if (gotten.insert({value, needed->attribute}).second) total += costOfGetting(value, *needed);
  };
  for (Operation* op : ops_) {
    if (auto gradient = dyn_cast<nn::GradientOp>(op)) {
      require(gradient.getValue(), states_.at(gradient.getParameter()).sharding);
    } else if (isa<dist::ShardOp, dist::ReshardOp>(op)) {
      require(op->getOperand(0), states_.at(op->getResult(0)).sharding);
    } else if (isa<nn::OutputOp>(op)) {
      require(op->getOperand(0), &intern(states_.at(op->getOperand(0)).sharding->reduced()));
    } else if (isa<nn::Shardable>(op)) {
      const Interned& wanted = *states_.at(op->getResult(0)).sharding;
      const InternedChoice& choice = chooseInterned(op, wanted, &seen);
      for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
        require(operand, needed);
      }
      total += reshardCost(*choice.result, wanted);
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
         llvm::enumerate(state.sharding->mesh.getNames(), state.origins)) {
      if (!origin || !usesAxis(*state.sharding, static_cast<int>(axis))) continue;
      auto earlier = dyn_cast_if_present<DictionaryAttr>(factOf(origin->getLoc(), kOriginsFact));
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
