#include "passes/codegen/fusion/preparation.h"

#include "passes/codegen/aliases.h"
#include "passes/codegen/fusion/schedule.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/model.h"

namespace meshwright {
namespace {

/// Whether the kernels after `op` are unlikely to walk the same rows as those before it.
bool endsRun(Operation* op) {
  if (op->getNumResults() == 0 || op->getNumOperands() == 0) return false;
  if (isa<nn::ReduceOp>(op)) return elementsIn(op->getResult(0)) == 1;
  return !isInlinable(op) && !isa<exec::StartOp, exec::WaitOp, exec::ViewOp, exec::JoinOp>(op);
}

}  // namespace

void viewListEntries(Block& task) {
  for (auto entry : llvm::to_vector(task.getOps<nn::SliceOp>())) {
    if (rankOf(entry.getInput()) != 1 || elementsIn(entry) != 1 ||
        !entry.getType().getElementType().isInteger(64)) {
      continue;
    }
    IRRewriter rewriter(entry);
    rewriter.setInsertionPointAfterValue(entry.getInput());
    rewriter.replaceOpWithNewOp<exec::ViewOp>(entry, entry.getType(), entry.getInput(),
                                              entry.getStarts()[0]);
  }
}

void resolveStorageOps(Block& task) {
  for (Operation* op : opsOf(task)) {
    if (auto again = dyn_cast<exec::AgainOp>(op)) {
      again.replaceAllUsesWith(again.getInput());
      again.erase();
    } else if (auto view = dyn_cast<exec::ViewOp>(op)) {
      const Alias alias = resolveAlias(view.getInput());
      view.getInputMutable().set(alias.base);
      view.setOffset(view.getOffset() + alias.offset);
    }
  }
}

void separateReportedNumbers(Block& task) {
  DenseSet<Value> reported;
  for (Operation* op : opsOf(task)) {
    if (!isa<nn::OutputOp, nn::MetricOp>(op)) continue;
    const Value number = op->getOperand(0);
    Operation* maker = number.getDefiningOp();
    if (reported.insert(number).second || elementsIn(number) != 1 ||
        !isa<nn::Elementwise, nn::ReduceOp>(maker)) {
      continue;
    }
    op->setOperand(0, OpBuilder(maker).clone(*maker)->getResult(0));
  }
}

void hoistNumbers(Block& task) {
  SetVector<Operation*> early;
  for (Operation& op : task) {
    if (isa<nn::Source, nn::FillOp, nn::Elementwise>(op) && rankOf(op.getResult(0)) == 0 &&
        llvm::all_of(op.getOperands(),
                     [&](Value operand) { return early.contains(operand.getDefiningOp()); })) {
      early.insert(&op);
    }
  }
  for (Operation* op : llvm::reverse(early)) op->moveBefore(&task, task.begin());
}

void advanceCountersLast(Block& task) {
  for (nn::AssignOp assign : llvm::to_vector(task.getOps<nn::AssignOp>())) {
    Operation* maker = assign.getValue().getDefiningOp();
    if (rankOf(assign.getValue()) != 0 || !isa<nn::Elementwise>(maker)) continue;
    assign.getValueMutable().set(OpBuilder::atBlockEnd(&task).clone(*maker)->getResult(0));
    assign->moveBefore(&task, task.end());
    if (maker->use_empty()) maker->erase();
  }
}

void postponeColumnSums(Block& task) {
  SetVector<Operation*> postponed;
  bool holdsStart = false;
  for (Operation* op : opsOf(task)) {
    const bool isStart = isa<exec::StartOp>(op);
    const bool follows = llvm::any_of(op->getOperands(), [&](Value operand) {
      return postponed.contains(operand.getDefiningOp());
    });
    if (endsRun(op)) {
      for (Operation* each : postponed.takeVector()) each->moveBefore(op);
      holdsStart = false;
    } else if (follows || (isStart && holdsStart) ||
               (isa<nn::ReduceOp>(op) &&
                Schedule::kindOf(op->getResult(0)) == Schedule::Kind::Columns)) {
      postponed.insert(op);
      // Collectives keep their order.
      holdsStart |= isStart;
    }
  }
  for (Operation* op : postponed) op->moveBefore(&task, task.end());
}

}  // namespace meshwright
