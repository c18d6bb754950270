#include "passes/codegen/fusion/stages.h"

#include "dialects/nn/precision.h"
#include "passes/codegen/aliases.h"

namespace meshwright {
namespace {

/// In instructions per element.
constexpr int kMostRecomputed = 8;
/// Enough for one exponential.
constexpr int kMostRecomputedFromHalf = 24;
constexpr int kIndexingCost = 4;
constexpr int kMostInlinedOps = 48;

void markStage(Value tensor) {
  tensor.getDefiningOp()->setAttr(exec::kStageAttr, UnitAttr::get(tensor.getContext()));
}

/// What it takes to compute an element of a value from stored ones.
struct Expression {
  int cost = 0;
  int ops = 0;
  llvm::SmallSetVector<Value, 4> reads;
};

/// Whether `op` gives its operand's numbers, at next to no cost.
bool isTransparent(Operation* op) {
  return isa<nn::View>(op) || (isa<nn::ConvertOp>(op) && nn::widenedFrom(op->getResult(0)));
}

/// The ops that use a value's elements, looking through views and widenings.
struct Readers {
  llvm::SmallPtrSet<Operation*, 4> ops;
  bool repeated = false;  // By a broadcast.

  void collect(Value tensor) {
    for (Operation* user : tensor.getUsers()) {
      if (!isTransparent(user) || isStage(user->getResult(0))) {
        ops.insert(user);
      } else {
        collect(user->getResult(0));
      }
      repeated |= isa<nn::View>(user) && elementsIn(user->getResult(0)) > elementsIn(tensor);
    }
  }
};

bool isWorthKeeping(Value tensor, const Expression& expression) {
  if (expression.ops > kMostInlinedOps) return true;
  if (isTransparent(tensor.getDefiningOp())) return false;
  Readers readers;
  readers.collect(tensor);
  const bool costly = expression.cost > kMostRecomputed;
  if (readers.repeated) return costly || !expression.reads.empty();
  // Recomputing from one large operand moves no more memory than reading the value back would.
  const auto isLarge = [&](Value read) { return 2 * bytesIn(read) > bytesIn(tensor); };
  // What follows from 16-bit values, such as the logits' exponentials, is not kept at twice their
  // size.
  const auto isHalfOfIt = [&](Value read) {
    return nn::isHalf(read) && 2 * bytesIn(read) == bytesIn(tensor);
  };
  if (expression.cost <= kMostRecomputedFromHalf && llvm::none_of(expression.reads, isLarge) &&
      llvm::count_if(expression.reads, isHalfOfIt) == 1 && !nn::isHalf(tensor)) {
    return false;
  }
  const auto isWider = [&](Value read) {
    return nn::isHalf(tensor) && !nn::isHalf(read) && bytesIn(read) > bytesIn(tensor);
  };
  return readers.ops.size() > 1 && (costly || llvm::count_if(expression.reads, isLarge) > 1 ||
                                    llvm::any_of(expression.reads, isWider));
}

/// Recomputing a value much later must not hold on to a bucket of weights that was gathered for it.
class GatheredBuckets {
 public:
  explicit GatheredBuckets(Block& task) {
    for (int64_t count = 0; Operation& op : task) {
      auto start = dyn_cast<exec::StartOp>(op);
      if (start && start.getKind() == exec::Collective::AllGather) ++count;
      gathersBefore_[&op] = count;
    }
  }

  bool wouldBeHeld(Value tensor, const Expression& expression) const {
    const auto isInBucket = [](Value read) {
      auto view = read.getDefiningOp<exec::ViewOp>();
      return view && view.getInput().getDefiningOp<exec::WaitOp>();
    };
    if (isTransparent(tensor.getDefiningOp()) || llvm::none_of(expression.reads, isInBucket))
      return false;
    Readers readers;
    readers.collect(tensor);
    return llvm::any_of(readers.ops, [&](Operation* reader) {
      return gathersBefore_.at(reader) > gathersBefore_.at(tensor.getDefiningOp()) + 1;
    });
  }

 private:
  DenseMap<Operation*, int64_t> gathersBefore_;
};

void markRequiredStages(Block& task) {
  for (Operation& op : task) {
    if (isGenerated(&op) && !isInlinable(&op)) markStage(op.getResult(0));
    if (isa<nn::AddOp>(op) && llvm::any_of(op.getOperands(), [&](Value operand) {
          return scatterBase(operand, op.getResult(0));
        })) {
      markStage(op.getResult(0));
    }
    if (isGenerated(&op) && !isa<nn::Indexed>(op)) continue;
    for (const Value operand : op.getOperands()) {
      const Value base = resolveAlias(operand).base;
      if (isInlinable(base.getDefiningOp())) markStage(base);
    }
  }
}

void collectBody(Operation* op, StageBody& body) {
  for (const Value operand : op->getOperands()) {
    if (isStored(operand)) {
      body.inputs.insert(operand);
    } else if (!body.ops.contains(operand.getDefiningOp())) {
      collectBody(operand.getDefiningOp(), body);
    }
  }
  body.ops.insert(op);
}

}  // namespace

bool isInlinable(Operation* op) { return isa<nn::Elementwise, nn::View, nn::Indexed>(op); }

bool isGenerated(Operation* op) {
  return isInlinable(op) || isa<nn::ReduceOp, nn::CumsumOp, nn::ScatterAddOp>(op);
}

Value scatterBase(Value scatter, Value sum) {
  auto add = sum.getDefiningOp<nn::AddOp>();
  if (!add || !scatter.getDefiningOp<nn::ScatterAddOp>() || !scatter.hasOneUse() ||
      *scatter.user_begin() != add || nn::isHalf(sum)) {
    return nullptr;
  }
  const Value other = add->getOperand(1 - scatter.use_begin()->getOperandNumber());
  const Value base = resolveAlias(other, isStored).base;
  return isStored(base) && elementsIn(base) == elementsIn(sum) ? base : nullptr;
}

bool isStage(Value tensor) {
  Operation* op = tensor.getDefiningOp();
  return op && op->getDiscardableAttr(exec::kStageAttr);
}

bool isStored(Value tensor) {
  Operation* op = tensor.getDefiningOp();
  return !op || isStage(tensor) || !isInlinable(op);
}

void widenForEachUser(Block& task) {
  for (nn::ConvertOp op : llvm::to_vector(task.getOps<nn::ConvertOp>())) {
    if (!nn::widenedFrom(op)) continue;
    for (Operation* user : SetVector<Operation*>(op->user_begin(), op->user_end())) {
      if (isGenerated(user) && !isa<nn::Indexed, nn::View>(user)) continue;
      user->replaceUsesOfWith(op, OpBuilder(user).clone(*op)->getResult(0));
    }
    if (op->use_empty()) op.erase();
  }
}

void chooseStages(Block& task) {
  markRequiredStages(task);
  const GatheredBuckets buckets(task);
  DenseMap<Value, Expression> expressions;
  for (Operation& op : task) {
    if (!isInlinable(&op) || isStage(op.getResult(0))) continue;
    Expression expression{0, 1};
    if (auto elementwise = dyn_cast<nn::Elementwise>(op)) expression.cost = elementwise.getCost();
    if (isa<nn::Indexed>(op) && op.getNumOperands() > 0) expression.cost = kIndexingCost;
    for (const Value operand :
         llvm::SmallSetVector<Value, 4>(op.operand_begin(), op.operand_end())) {
      if (isStored(operand)) {
        expression.reads.insert(operand);
        continue;
      }
      const Expression& inlined = expressions[operand];
      expression.cost += inlined.cost;
      expression.ops += inlined.ops;
      expression.reads.insert_range(inlined.reads);
    }
    if (isWorthKeeping(op.getResult(0), expression) ||
        buckets.wouldBeHeld(op.getResult(0), expression)) {
      markStage(op.getResult(0));
    } else {
      expressions[op.getResult(0)] = std::move(expression);
    }
  }
}

StageBody StageBody::of(Value stage) {
  StageBody body;
  collectBody(stage.getDefiningOp(), body);
  return body;
}

}  // namespace meshwright
