// Groups each task's stages into kernels, and puts its kernels, calls and collectives in order.
#include "passes/codegen/aliases.h"
#include "passes/codegen/cuda/align_operands.h"
#include "passes/codegen/fusion/outliner.h"
#include "passes/codegen/fusion/preparation.h"
#include "passes/codegen/fusion/recomputation.h"
#include "passes/codegen/fusion/schedule.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

/// A stage may join one of this many latest units. Going further back would keep it alive longer.
constexpr int64_t kWindow = 8;
constexpr size_t kMostStages = 16;

/// Needs no instruction: it is in the arena before the step.
bool isResident(Operation* op) {
  return isa<nn::Source, nn::ConstantOp, exec::RankConstantOp, exec::LoadOp, exec::MicroBatchOp>(
      op);
}
/// A view that can stand right after its operand, and so keeps no stages apart.
bool isAttachedView(Operation* op) {
  if (!isa_and_present<exec::ViewOp>(op)) return false;
  Operation* base = op->getOperand(0).getDefiningOp();
  return isResident(base) || isa<exec::WaitOp>(base);
}
bool isSink(Operation* op) {
  return isa<nn::OutputOp, nn::MetricOp, nn::AssignOp, exec::StoreOp, exec::FinishOp>(op);
}

/// A kernel's stages, or another op.
struct Unit : StageGroup {
  Operation* op = nullptr;
};

class TaskFusion {
 public:
  TaskFusion(Block& task, bool forCuda) : task_(task), ops_(opsOf(task)), forCuda_(forCuda) {}

  void run(Outliner& outliner) {
    chooseStages(task_);
    group();
    if (dropNeedlessStages(
            llvm::to_vector_of<const StageGroup*>(llvm::make_pointer_range(units_)))) {
      group();
    }
    rebuild(outliner);
  }

 private:
  void group() {
    units_.clear();
    unitOf_.clear();
    lastRead_.clear();
    exported_.clear();
    scheduler_ = {};
    lastScatter_ = nullptr;
    for (Operation* op : llvm::make_filter_range(ops_, isResident)) addOp(op);
    for (Operation* op : ops_) {
      if (isGenerated(op)) {
        if (isStage(op->getResult(0))) addStage(op->getResult(0));
      } else if (!isResident(op) && !isSink(op) && !isa<exec::WaitOp>(op) && !isAttachedView(op)) {
        addOp(op);
        limitScatters(op);
      }
    }
    for (auto wait : task_.getOps<exec::WaitOp>()) await(wait);
    for (Operation* op : llvm::make_filter_range(ops_, isSink)) addOp(op);
  }

  /// Waits are put off until a result is needed, so that collectives overlap other work.
  void await(Value value) {
    if (isAttachedView(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
    auto wait = value.getDefiningOp<exec::WaitOp>();
    if (wait && !unitOf_.contains(value)) addOp(wait);
  }

  /// A reduce-scatter holds on to its large source, so it ends once the next has started.
  void limitScatters(Operation* op) {
    auto start = dyn_cast<exec::StartOp>(op);
    if (!start || start.getKind() != exec::Collective::ReduceScatter) return;
    if (lastScatter_) await(lastScatter_->user_begin()->getResult(0));
    lastScatter_ = start;
  }

  void addOp(Operation* op) {
    for (const Value operand : op->getOperands()) {
      const Value base = resolveAlias(operand, isStored).base;
      await(base);
      exported_.insert(base);
    }
    for (const Value result : op->getResults()) unitOf_[result] = std::ssize(units_);
    units_.emplace_back().op = op;
    auto views = llvm::to_vector(llvm::make_filter_range(op->getUsers(), isAttachedView));
    llvm::sort(views, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
    for (Operation* view : views) addOp(view);
  }

  void addStage(Value stage) {
    const SetVector<Value> inputs = StageBody::of(stage).inputs;
    int64_t ready = 0;
    for (const Value input : inputs) {
      await(input);
      ready = std::max(ready, unitOf_.at(input));
    }
    for (Operation* user : stage.getUsers()) {
      auto assign = dyn_cast<nn::AssignOp>(user);
      if (assign && rankOf(stage) == 0)
        ready = std::max(ready, lastRead_.lookup(assign.getState()));
    }
    int64_t position = std::max(ready, std::ssize(units_) - kWindow);
    while (position < std::ssize(units_) && !canJoin(units_[position], stage, inputs)) ++position;
    if (position == std::ssize(units_)) units_.emplace_back();
    units_[position].stages.push_back(stage);
    units_[position].inputs.insert_range(inputs);
    unitOf_[stage] = position;
    for (const Value input : inputs) {
      if (unitOf_.at(input) != position) exported_.insert(input);
      lastRead_[input] = std::max(lastRead_[input], position);
    }
  }

  bool canJoin(const Unit& unit, Value stage, const SetVector<Value>& inputs) {
    if (unit.op || unit.stages.size() == kMostStages) return false;
    auto reduction = stage.getDefiningOp<nn::ReduceOp>();
    const int64_t domain = elementsIn(reduction ? reduction.getInput() : stage);
    const bool savesReading = llvm::any_of(inputs, [&](Value input) {
      // For the sake of one number, a GPU would do all the work in one block.
      if (forCuda_ && elementsIn(input) == 1 && domain > 1) return false;
      return llvm::is_contained(unit.stages, input) ||
             (unit.inputs.contains(input) && elementsIn(input) == domain);
    });
    SmallVector<Value> stages = unit.stages;
    stages.push_back(stage);
    if (!savesReading) return false;
    const std::optional<Schedule> schedule = scheduler_.schedule(stages);
    // A CPU walks rows in order, and columns only when it has to.
    const auto isColumnSum = [](Value each) {
      return Schedule::kindOf(each) == Schedule::Kind::Columns;
    };
    return schedule &&
           (forCuda_ || llvm::all_of(stages, isColumnSum) || llvm::none_of(stages, isColumnSum));
  }

  SmallVector<Value> resultsOf(const Unit& unit) {
    const Schedule schedule = scheduler_.schedule(unit.stages).value();
    SmallVector<Value> results;
    int64_t scratch = 0;
    for (const Value stage : unit.stages) {
      const bool isExported = exported_.contains(stage);
      if (!isExported && !schedule.needsScratch(stage)) continue;
      const int64_t bytes = isExported ? 0 : bytesIn(stage) / schedule.rows;
      if (isExported || scratch + bytes > Schedule::kMostScratchBytes) {
        results.push_back(stage);
      } else {
        scratch += bytes;
      }
    }
    return results;
  }

  void rebuild(Outliner& outliner) {
    OpBuilder builder = OpBuilder::atBlockEnd(&task_);
    IRMapping launched;
    for (const Unit& unit : units_) {
      if (!unit.op) {
        outliner.outline(builder, unit.stages, resultsOf(unit), launched);
        continue;
      }
      for (OpOperand& operand : unit.op->getOpOperands()) {
        const Alias alias = resolveAlias(operand.get(), isStored);
        Value value = launched.lookupOrDefault(alias.base);
        if (value.getType() != operand.get().getType()) {
          value = builder.create<exec::ViewOp>(unit.op->getLoc(), operand.get().getType(), value,
                                               alias.offset);
        }
        operand.set(value);
      }
      unit.op->moveBefore(&task_, task_.end());
    }
    for (Operation* op : llvm::reverse(ops_)) {
      if (isGenerated(op)) op->erase();
    }
  }

  Block& task_;
  SmallVector<Operation*> ops_;
  bool forCuda_;
  SmallVector<Unit> units_;
  DenseMap<Value, int64_t> unitOf_;
  DenseMap<Value, int64_t> lastRead_;  // By a kernel.
  DenseSet<Value> exported_;           // Read outside their own unit.
  Scheduler scheduler_;
  Operation* lastScatter_ = nullptr;
};

LogicalResult verifyFusible(Operation* op) {
  if (isGenerated(op)) {
    const auto isEmpty = [](Value operand) { return elementsIn(operand) == 0; };
    if (llvm::none_of(op->getOperands(), isEmpty)) return success();
    return op->emitOpError("has an empty operand; run --canonicalize first");
  }
  if (isResident(op) || isSink(op) ||
      isa<exec::MatmulOp, exec::ConvolutionOp, exec::AttentionOp, exec::StartOp, exec::WaitOp,
          exec::ViewOp, exec::JoinOp>(op)) {
    return success();
  }
  return op->emitOpError("has no lowering to a kernel; an nn.dot needs --lower-dots first");
}

}  // namespace

LogicalResult fuseKernels(ModuleOp module) {
  if (exec::kernelModuleOf(module))
    return emitError(module.getLoc(), "the kernels are fused already");
  auto kernels = ModuleOp::create(module.getLoc(), exec::kKernelModule);
  module.push_back(kernels);
  Outliner outliner(kernels);
  for (exec::TaskOp task : exec::tasksOf(module)) {
    resolveStorageOps(*task.getBody());
    eraseDeadOps(*task.getBody());
    for (Operation& op : task.getOps()) {
      if (failed(verifyFusible(&op))) return failure();
    }
    viewListEntries(*task.getBody());
    widenForEachUser(*task.getBody());
    separateReportedNumbers(*task.getBody());
    hoistNumbers(*task.getBody());
    advanceCountersLast(*task.getBody());
    if (isForCuda(module)) postponeColumnSums(*task.getBody());
    if (isForCuda(module)) cuda::alignConvolutionOperands(*task.getBody());
    TaskFusion(*task.getBody(), isForCuda(module)).run(outliner);
  }
  return success();
}

}  // namespace meshwright
