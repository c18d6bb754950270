#include "passes/locations.h"
#include "passes/model.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/rematerialize/visits.h"

namespace meshwright {
namespace {

/// A stray op of a neighbour does not end a region's backward pass.
constexpr size_t kPatience = 3;

bool isDerived(Operation* op) { return factOf(op->getLoc(), kDerivedFact) != nullptr; }

class Recomputation {
 public:
  explicit Recomputation(Block& body) : ops_(opsOf(body)), visits_(body, kPatience) {
    ops_.pop_back();
    findInnerValues();
  }

  void run() {
    const DenseSet<Operation*> results = opsBehindResults();
    for (Operation* user : llvm::make_filter_range(ops_, isDerived)) {
      for (OpOperand& use : user->getOpOperands()) {
        const Attribute region = regions_.lookup(withoutGuises(use.get()));
        if (!region || !runAlike(withoutGuises(use.get()).getDefiningOp(), user)) continue;
        // A derivative in the loss and the loss's own are far apart.
        const void* lane = results.contains(user) ? this : nullptr;
        Visit& visit = visits_.of(region.getAsOpaquePointer(), user, lane);
        use.set(recompute(use.get(), region, visit, user));
      }
    }
  }

 private:
  static Value withoutGuises(Value value) {
    while (isGuise(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
    return value;
  }

  bool runAlike(Operation* a, Operation* b) const {
    const OpMoments::Timing& first = visits_.moments().of(a);
    const OpMoments::Timing& second = visits_.moments().of(b);
    return first.first == second.first && first.count == second.count;
  }

  /// What the forward pass needs beyond a region is kept: the next region starts from it.
  void findInnerValues() {
    for (Operation* op : ops_) {
      const auto isWeight = [&](Value operand) { return weights_.contains(operand); };
      if (isa<nn::ParameterOp, nn::BufferOp>(op) ||
          (op->getNumOperands() > 0 && llvm::all_of(op->getOperands(), isWeight))) {
        weights_.insert_range(op->getResults());
        continue;
      }
      const Attribute region = factOf(op->getLoc(), kRecomputeFact);
      if (region && !isDerived(op) && op->getNumResults() == 1 && op->getNumOperands() > 0 &&
          !isGuise(op) && !dist::leavesMesh(op) && !OpMoments::isLoopEdge(op)) {
        regions_[op->getResult(0)] = region;
      }
    }
    SmallVector<Value> kept;
    for (Operation* user : ops_) {
      if (isDerived(user) || isGuise(user)) continue;
      const Attribute own =
          user->getNumResults() == 1 ? regions_.lookup(user->getResult(0)) : nullptr;
      for (const Value operand : user->getOperands()) {
        if (regions_.lookup(withoutGuises(operand)) != own) kept.push_back(withoutGuises(operand));
      }
    }
    for (const Value value : kept) regions_.erase(value);
  }

  DenseSet<Operation*> opsBehindResults() const {
    DenseSet<Operation*> behind;
    for (Operation* op : llvm::reverse(ops_)) {
      auto metric = dyn_cast<nn::MetricOp>(op);
      if (!isa<nn::OutputOp>(op) && (!metric || metric.getTraining()) && !behind.contains(op)) {
        continue;
      }
      for (const Value operand : op->getOperands()) behind.insert(operand.getDefiningOp());
    }
    return behind;
  }

  Value recompute(Value value, Attribute region, Visit& visit, Operation* user) {
    if (const Value known = visit.copies.lookupOrNull(value)) return known;
    Operation* op = value.getDefiningOp();
    if (weights_.contains(value) || withoutGuises(value).getDefiningOp<nn::FillOp>()) return value;
    if (!isGuise(op) && (regions_.lookup(value) != region || !runAlike(op, user))) {
      return visit.again(value, user);
    }
    const auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value each) { return recompute(each, region, visit, user); });
    return visit.copy(value, operands, user);
  }

  SmallVector<Operation*> ops_;
  Visits visits_;
  DenseSet<Value> weights_;  // What follows from parameters and buffers alone.
  DenseMap<Value, Attribute> regions_;
};

}  // namespace

void recomputeRegions(Block& body) {
  const auto isMarked = [](Operation& op) {
    return factOf(op.getLoc(), kRecomputeFact) != nullptr;
  };
  if (llvm::any_of(body, isMarked)) Recomputation(body).run();
}

}  // namespace meshwright
