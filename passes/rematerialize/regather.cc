#include "dialects/dist/bucket.h"
#include "passes/model.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/rematerialize/visits.h"

namespace meshwright {
namespace {

/// A layer's weights may lie in two buckets, between which its ops go back and forth.
constexpr size_t kPatienceOfGathers = 2;

bool isConstant(Value value) {
  while (value.getDefiningOp<nn::View>()) value = value.getDefiningOp()->getOperand(0);
  return value.getDefiningOp<nn::FillOp>() || value.getDefiningOp<nn::ConstantOp>();
}

class Regathering {
 public:
  explicit Regathering(Block& body) : ops_(opsOf(body)), visits_(body, kPatienceOfGathers) {
    ops_.pop_back();
    for (Operation* op : ops_) {
      if (op->getNumResults() == 1) classify(op);
    }
  }

  void run() {
    for (Operation* user : ops_) {
      if (user->getNumResults() == 1 && origins_.contains(user->getResult(0))) continue;
      for (OpOperand& use : user->getOpOperands()) {
        const Value part = origins_.lookup(use.get());
        if (!part) continue;
        const void* lane = dist::shardingAttrOf(part).getMesh().getAsOpaquePointer();
        use.set(regather(use.get(), visits_.of(part.getAsOpaquePointer(), user, lane), user));
      }
    }
  }

  void prefetch(int64_t distance) {
    for (const ArrayRef<Visit*> sequence : visits_.sequences()) {
      for (auto [index, visit] : llvm::enumerate(sequence)) {
        const int64_t earlier = std::max<int64_t>(0, static_cast<int64_t>(index) - distance);
        Operation* place = gathers_[sequence[earlier]].firstUse;
        if (std::cmp_equal(earlier, index)) continue;
        for (Operation* op : gathers_[visit].ops) op->moveBefore(place);
      }
    }
  }

 private:
  struct Gather {
    SmallVector<Operation*> ops;
    Operation* firstUse = nullptr;
  };

  void classify(Operation* op) {
    const Value result = op->getResult(0);
    if (isa<nn::ParameterOp>(op) && op->hasAttr(dist::kPartAttr)) parts_.insert(result);
    if (op->getNumOperands() == 0) return;
    if (parts_.contains(op->getOperand(0))) {
      if (dist::leavesMesh(op) || isa<nn::ConvertOp>(op)) {
        parts_.insert(result);
      } else if (dist::isStep(op)) {
        origins_[result] = op->getOperand(0);
        gathering_.insert(op);
      }
      return;
    }
    // What is cheaply made of the gathered weights would take as much memory as they do.
    if (!isa<nn::View, nn::Elementwise, dist::UnpackOp, dist::AgainOp>(op) &&
        (!dist::isStep(op) || dist::leavesMesh(op))) {
      return;
    }
    SetVector<Value> origins;
    for (const Value operand : op->getOperands()) {
      if (!isConstant(operand)) origins.insert(origins_.lookup(operand));
    }
    if (origins.size() != 1 || !origins[0]) return;
    origins_[result] = origins[0];
    if (dist::isStep(op) && gathering_.contains(op->getOperand(0).getDefiningOp())) {
      gathering_.insert(op);
    }
  }

  Value regather(Value value, Visit& visit, Operation* user) {
    if (const Value known = visit.copies.lookupOrNull(value)) return known;
    if (isConstant(value)) return value;
    Operation* op = value.getDefiningOp();
    const bool isPart = !origins_.contains(value);
    SmallVector<Value> operands;
    for (const Value each : isPart ? ValueRange() : ValueRange(op->getOperands())) {
      operands.push_back(regather(each, visit, user));
    }
    const Value copy = isPart ? visit.again(value, user) : visit.copy(value, operands, user);
    Gather& gather = gathers_[&visit];
    if (isPart || gathering_.contains(op)) {
      gather.ops.push_back(copy.getDefiningOp());
    } else if (!gather.firstUse) {
      gather.firstUse = copy.getDefiningOp();
    }
    return copy;
  }

  SmallVector<Operation*> ops_;
  Visits visits_;
  DenseSet<Value> parts_;           // Ranks' own parts of buckets.
  DenseMap<Value, Value> origins_;  // For what is made of a gathered bucket: the part.
  DenseSet<Operation*> gathering_;  // The steps that lead from a part to its bucket.
  DenseMap<Visit*, Gather> gathers_;
};

}  // namespace

void regatherBuckets(Block& body, int64_t prefetch) {
  Regathering regathering(body);
  regathering.run();
  regathering.prefetch(prefetch);
}

}  // namespace meshwright
