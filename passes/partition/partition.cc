// Turns the global program into a program with local shapes for each class of ranks.
#include "dialects/dist/bucket.h"
#include "passes/model.h"
#include "passes/partition/exchange.h"
#include "passes/partition/local_ops.h"
#include "passes/partition/rank_classes.h"
#include "passes/partition/rank_piece.h"
#include "passes/partition/tensors.h"
#include "passes/passes.h"
#include "passes/pipeline/moments.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/task_cutter.h"
#include "passes/sharding/factor_split.h"

namespace meshwright {
namespace {

Value subjectOf(Operation& op) {
  return op.getNumResults() > 0 ? op.getResult(0) : op.getOperand(0);
}

/// A function's ops with the meshes that they concern, so that a class can pass over the others'.
struct PlacedOps {
  struct Entry {
    Operation* op;
    dist::MeshAttr mesh;
    dist::MeshAttr source;  // Differs for a step between meshes.
  };

  explicit PlacedOps(func::FuncOp function) {
    for (Operation& op : function.front().without_terminator()) {
      const Value source = dist::isStep(&op) ? op.getOperand(0) : subjectOf(op);
      entries.push_back({&op, dist::shardingAttrOf(subjectOf(op)).getMesh(),
                         dist::shardingAttrOf(source).getMesh()});
      trains |= isa<nn::AssignOp>(op);
    }
  }

  std::vector<Entry> entries;
  bool trains = false;
};

class TaskBuilder {
 public:
  /// Without a plan, the step is the one task that `builder` inserts into.
  TaskBuilder(nn::Builder& builder, ArrayRef<int64_t> ranks, const std::optional<TaskPlan>& plan)
      : builder_(builder), ranks_(ranks), plan_(plan) {
    if (plan) cutter_.emplace(*plan, builder, ranks[0]);
  }

  void build(const PlacedOps& step, exec::TaskOp task) {
    for (const auto& [op, mesh, source] : step.entries) {
      if (coordinatesOn(mesh).empty() && (source == mesh || coordinatesOn(source).empty()))
        continue;
      build(*op);
      if (cutter_) cutter_->assign(op);
    }
    if (cutter_) cutter_->cut(task->getParentOfType<exec::RankClassOp>(), task.getLabel());
  }

 private:
  void build(Operation& op) {
    builder_.setLoc(op.getLoc());
    const Value subject = subjectOf(op);
    const dist::Interned& sharding = dist::internedOf(subject);
    if (dist::isStep(&op)) {
      const Value input = op.getOperand(0);
      const dist::Interned& from = dist::internedOf(input);
      const Value local =
          buildExchange(builder_, locals_.lookupOrNull(input), from, sharding, ranks_,
                        coordinatesOn(from.mesh), typeOf(input).getElementType());
      if (local) locals_.map(subject, local);
      return;
    }
    const ArrayRef<Shape> coordinates = coordinatesOn(sharding.mesh);
    const auto operands = llvm::map_to_vector(
        op.getOperands(), [&](Value each) { return builder_(locals_.lookup(each)); });
    if (OpMoments::isLoopEdge(&op)) {
      const RankedTensorType type = typeOf(subject).clone(sharding.localShape(coordinates[0]));
      locals_.map(
          subject,
          cutter_->buildLoopEdge(&op, operands.empty() ? nn::Tensor() : operands[0], type).value());
      return;
    }
    if (isa<dist::PackOp, dist::UnpackOp, dist::AgainOp>(op)) {
      const RankedTensorType type = typeOf(subject).clone(sharding.localShape(coordinates[0]));
      locals_.map(subject, buildStorageOp(op, operands, type).value());
      return;
    }
    if (auto positional = dyn_cast<nn::Positional>(op)) {
      RankPiece piece(builder_, &op, llvm::map_to_vector(tensorsOf(&op), dist::shardingOf),
                      operands, coordinates, fetched_[plan_ ? plan_->unitOf.at(&op) : 0]);
      const bool isEmpty = piece.type().getNumElements() == 0;
      locals_.map(
          subject,
          (isEmpty ? builder_.fill(piece.type(), 0) : positional.buildPiece(piece)).value());
      return;
    }
    Operation* local = builder_.clone(op, locals_);
    local->removeAttr(dist::kShardingAttr);
    if (isa<nn::Source>(op)) {
      for (const StringRef name : {StringLiteral("init"), dist::kMembersAttr, dist::kPartAttr}) {
        local->removeAttr(name);
      }
    }
    for (Value result : local->getResults()) {
      result.setType(typeOf(subject).clone(sharding.localShape(coordinates[0])));
    }
  }

  nn::Tensor buildStorageOp(Operation& op, ArrayRef<nn::Tensor> operands, RankedTensorType type) {
    if (type.getNumElements() == 0) return builder_.fill(type, 0);
    if (auto pack = dyn_cast<dist::PackOp>(op)) {
      return reshape(joinAt(builder_, operands, pack.getPositions(), type), type.getShape());
    }
    if (auto unpack = dyn_cast<dist::UnpackOp>(op)) {
      return builder_.make<exec::ViewOp>(type, operands[0].value(), unpack.getPosition());
    }
    return builder_.make<exec::AgainOp>(operands[0].value(), cast<dist::AgainOp>(op).getVisit());
  }

  /// None if the ranks are outside the mesh.
  ArrayRef<Shape> coordinatesOn(dist::MeshAttr mesh) {
    auto [entry, isNew] = coordinates_.try_emplace(mesh);
    for (const int64_t rank : isNew ? ranks_ : ArrayRef<int64_t>()) {
      if (auto found = mesh.getCoordinatesOf(rank)) entry->second.push_back(std::move(*found));
    }
    return entry->second;
  }

  nn::Builder& builder_;
  ArrayRef<int64_t> ranks_;
  const std::optional<TaskPlan>& plan_;
  std::optional<TaskCutter> cutter_;
  IRMapping locals_;
  std::map<int, FetchedParts> fetched_;  // By task.
  DenseMap<dist::MeshAttr, SmallVector<Shape>> coordinates_;
};

/// Nothing for a step without micro-batches.
FailureOr<std::vector<std::optional<TaskPlan>>> planTasks(ModuleOp module,
                                                          ArrayRef<func::FuncOp> steps) {
  const FailureOr<plan::Pipeline> options = pipelineOf(module);
  if (failed(options)) return failure();
  std::vector<std::optional<TaskPlan>> plans(steps.size());
  for (auto [step, plan] : llvm::zip_equal(steps, plans)) {
    if (!TaskPlan::hasMicroBatches(step)) continue;
    FailureOr<TaskPlan> made = TaskPlan::of(step, *options);
    if (failed(made)) return failure();
    plan = std::move(*made);
  }
  if (plans[0])
    module->setAttr(exec::kBubbleRateAttr, Builder(module).getF64FloatAttr(plans[0]->bubbleRate));
  return plans;
}

}  // namespace

LogicalResult partitionRanks(ModuleOp module) {
  if (failed(verifyShardings(module))) return failure();
  Block& body = *modelBody(module);
  for (Operation& op : body) {
    if (isa<dist::ShardOp, dist::ReshardOp>(op)) {
      return op.emitOpError("must be lowered first; run --insert-reshards and --lower-reshards");
    }
  }
  const auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  const auto plans = planTasks(module, functions);
  if (failed(plans)) return failure();
  nn::Builder builder(module.getLoc(), module.getContext());
  builder.setInsertionPointToEnd(module.getBody());
  declareTensors(body, builder);

  const auto placed = llvm::map_to_vector(functions, [](auto each) { return PlacedOps(each); });
  for (const Shape& members : classifyRanks(body, rankCountOf(module))) {
    builder.setInsertionPointToEnd(module.getBody());
    builder.setLoc(module.getLoc());
    auto ranks = builder.create<exec::RankClassOp>(members, IntegerAttr());
    ranks.getRegion().emplaceBlock();
    for (auto [step, ops, plan] : llvm::zip_equal(functions, placed, *plans)) {
      func::FuncOp function = step;
      builder.setInsertionPointToEnd(ranks.getBody());
      builder.setLoc(function.getLoc());
      auto task = builder.create<exec::TaskOp>(ops.trains ? exec::kTrainTask : exec::kEvalTask);
      builder.setInsertionPointToEnd(&task.getRegion().emplaceBlock());
      TaskBuilder(builder, members, plan).build(ops, task);
    }
  }
  for (func::FuncOp function : functions) function.erase();
  return success();
}

}  // namespace meshwright
