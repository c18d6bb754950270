#include "passes/codegen/fusion/stages.h"

#include "passes/codegen/aliases.h"

namespace meshwright {
namespace {

/// In instructions per element.
constexpr int kMostRecomputed = 8;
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

/// The ops that use a value's elements, looking through views.
struct Readers {
  llvm::SmallPtrSet<Operation*, 4> ops;
  bool repeated = false;  // By a broadcast.

  void collect(Value tensor) {
    for (Operation* user : tensor.getUsers()) {
      if (!isa<nn::View>(user) || isStage(user->getResult(0))) {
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
  if (tensor.getDefiningOp<nn::View>()) return false;
  Readers readers;
  readers.collect(tensor);
  const bool costly = expression.cost > kMostRecomputed;
  if (readers.repeated) return costly || !expression.reads.empty();
  // Recomputing from one large operand moves no more memory than reading the value back would.
  const auto isLarge = [&](Value read) { return 2 * bytesIn(read) > bytesIn(tensor); };
  return readers.ops.size() > 1 && (costly || llvm::count_if(expression.reads, isLarge) > 1);
}

void markRequiredStages(Block& task) {
  for (Operation& op : task) {
    if (isGenerated(&op) && !isInlinable(&op)) markStage(op.getResult(0));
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

bool isStage(Value tensor) {
  Operation* op = tensor.getDefiningOp();
  return op && op->getDiscardableAttr(exec::kStageAttr);
}

bool isStored(Value tensor) {
  Operation* op = tensor.getDefiningOp();
  return !op || isStage(tensor) || !isInlinable(op);
}

void chooseStages(Block& task) {
  markRequiredStages(task);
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
    if (isWorthKeeping(op.getResult(0), expression)) {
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
