// Orders a task's launches so that independent ones stand side by side, and marks them to run as
// one. A launch waits until something needs its results, and then takes along all that are ready.
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/in_place.h"
#include "passes/model.h"

namespace meshwright {
namespace {

/// So that a merged entry's parameters take under 4 KiB.
constexpr size_t kMostMergedOperands = 500;
/// By how much waiting launches may raise the peak: a share of what the task allocates.
constexpr int64_t kLeastHeldBytes = int64_t{1} << 20;
constexpr int64_t kMostHeldBytes = int64_t{32} << 20;
constexpr int64_t kHeldShare = 64;
constexpr int kAllLevels = std::numeric_limits<int>::max();

/// The state that `value` is to replace, or null.
Value stateReplacedBy(Value value) {
  for (Operation* user : value.getUsers()) {
    auto assign = dyn_cast<nn::AssignOp>(user);
    if (assign && assign.getValue() == value) return assign.getState();
    if (!isa<exec::ViewOp>(user)) continue;
    if (const Value state = stateReplacedBy(user->getResult(0))) return state;
  }
  return nullptr;
}

int64_t allocatedBy(Operation* op) {
  int64_t bytes = 0;
  for (const Value result : op->getResults()) {
    if (isInstruction(op) && !stateReplacedBy(result)) bytes += bytesIn(result);
  }
  return bytes;
}

class LaunchOrder {
 public:
  LaunchOrder(Block& task, const DenseSet<StringAttr>& batchable)
      : task_(task), batchable_(batchable) {
    int64_t allocated = 0;
    for (Operation& op : task) {
      allocated += allocatedBy(&op);
      for (const Value operand : op.getOperands()) lastReader_[ownerOf(operand)] = &op;
    }
    budget_ = std::clamp(allocated / kHeldShare, kLeastHeldBytes, kMostHeldBytes);
  }

  void run() {
    for (Operation* op : opsOf(task_)) {
      const int64_t allocated = allocatedBy(op);
      allocatedMeanwhile_ += allocated;
      // What stands before a wait overlaps the transfer.
      if (isa<exec::WaitOp>(op) || op->getNumResults() == 0) release(kAllLevels, op->getIterator());
      while (allocated > 0 && std::min(held_, allocatedMeanwhile_) > budget_) {
        release(1, op->getIterator());
      }
      const int level = levelOfOperands(op);
      auto launch = dyn_cast<exec::LaunchOp>(op);
      if (launch && batchable_.contains(launch.getKernel().getLeafReference())) {
        putOff(op, std::max(level, levelOfOldReaders(op)) + 1);
      } else if (isa<exec::ViewOp>(op) && level > 0) {
        waiting_[op] = {level, 0};
      } else if (level > 0) {
        release(level, op->getIterator());
      }
    }
    release(kAllLevels, task_.end());
  }

 private:
  struct Waiting {
    int level = 0;     // From 1. Those of one level are independent.
    int64_t held = 0;  // The bytes that would be free had it run.
  };

  int levelOfOperands(Operation* op) const {
    int level = 0;
    for (const Value operand : op->getOperands()) {
      level = std::max(level, waiting_.lookup(operand.getDefiningOp()).level);
    }
    return level;
  }

  /// State is written in place only after its other readers.
  int levelOfOldReaders(Operation* op) const {
    int level = 0;
    for (const Value result : op->getResults()) {
      const Value state = stateReplacedBy(result);
      for (Operation* reader : state ? readersOf(state) : SmallVector<Operation*>()) {
        level = std::max(level, waiting_.lookup(reader).level);
      }
    }
    return level;
  }

  void putOff(Operation* op, int level) {
    int64_t held = 0;
    for (const Value operand : op->getOperands()) {
      const Value owner = ownerOf(operand);
      if (isInstruction(owner.getDefiningOp()) && lastReader_.at(owner) == op) {
        held += bytesIn(owner);
      }
    }
    if (waiting_.empty()) allocatedMeanwhile_ = 0;
    waiting_[op] = {level, held};
    held_ += held;
  }

  /// Puts the levels up to `last` before `place`.
  void release(int last, Block::iterator place) {
    std::map<std::pair<int, bool>, SmallVector<Operation*>> groups;  // A level's views come last.
    for (auto& [op, entry] : waiting_) {
      if (entry.level <= last) {
        groups[{entry.level, isa<exec::ViewOp>(op)}].push_back(op);
        held_ -= entry.held;
      }
      entry.level -= last;
    }
    waiting_.remove_if([](const auto& entry) { return entry.second.level <= 0; });
    for (const auto& [key, ops] : groups) {
      for (Operation* op : ops) op->moveBefore(&task_, place);
      if (!key.second) mark(ops);
    }
  }

  static void mark(ArrayRef<Operation*> launches) {
    DenseSet<Value> operands;
    for (Operation* op : launches) {
      if (operands.size() + op->getNumOperands() + op->getNumResults() > kMostMergedOperands) {
        operands.clear();
      }
      if (!operands.empty()) op->setAttr(kBesideAttr, UnitAttr::get(op->getContext()));
      operands.insert_range(op->getOperands());
      operands.insert_range(op->getResults());
    }
  }

  Block& task_;
  const DenseSet<StringAttr>& batchable_;
  DenseMap<Value, Operation*> lastReader_;
  llvm::MapVector<Operation*, Waiting> waiting_;
  int64_t budget_ = 0;
  int64_t held_ = 0;
  int64_t allocatedMeanwhile_ = 0;
};

}  // namespace

LogicalResult batchLaunches(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  DenseSet<StringAttr> batchable;
  for (func::FuncOp kernel : kernels.getOps<func::FuncOp>()) {
    const std::optional<Schedule> schedule = scheduleOf(kernel);
    if (!schedule) return failure();
    if (cuda::suitsFullBlocks(*schedule)) batchable.insert(kernel.getSymNameAttr());
  }
  for (exec::TaskOp task : exec::tasksOf(module)) LaunchOrder(*task.getBody(), batchable).run();
  return success();
}

}  // namespace meshwright
