// Once derivatives are expanded: gives each stage its own copy of what it can compute from the
// inputs alone, so that masks, positions and random keys are never sent, and places the ops and
// the inputs that assign-stages had to leave open.
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/stages.h"
#include "passes/sharding/annotations.h"

namespace meshwright {
namespace {

using dist::MeshAttr;

class Placement {
 public:
  /// Without `stages` the model's annotations name the stages' meshes, and stay as they are.
  Placement(Block& body, MeshAttr main, std::optional<pipeline::Stages> stages)
      : body_(body), main_(main), stages_(std::move(stages)) {
    DenseSet<Value> fed;
    for (Operation& op : body) {
      if (op.getNumResults() != 1 || (!stages_ && dist::shardingAttrOf(op.getResult(0)))) continue;
      const Value result = op.getResult(0);
      if (isa<nn::InputOp>(op) ||
          llvm::any_of(op.getOperands(), [&](Value v) { return fed.contains(v); })) {
        fed.insert(result);
      }
      const bool isCostly = fed.contains(result) && isa<nn::Contraction, nn::Costly>(op);
      if (isCostly || isa<nn::ParameterOp, nn::BufferOp>(op)) continue;
      if (llvm::all_of(op.getOperands(), [&](Value v) { return free_.contains(v); })) {
        free_.insert(result);
      }
    }
  }

  /// An op that is not free, and has no stage yet, goes with its operands or else with its users.
  void placeTheRest() {
    followOperands();
    for (Operation& op : llvm::reverse(body_)) {
      if (!lacksStage(op)) continue;
      Operation* first = nullptr;
      for (Operation* user : op.getUsers()) {
        const bool isPlaced = user->getNumResults() == 1 && meshOfOp(user);
        if (isPlaced && (!first || user->isBeforeInBlock(first))) first = user;
      }
      if (first) place(&op, meshOfOp(first));
    }
    for (auto assign : body_.getOps<nn::AssignOp>()) {
      Operation* state = assign.getState().getDefiningOp();
      const MeshAttr mesh = meshOfOp(assign.getValue().getDefiningOp());
      if (lacksStage(*state) && mesh) place(state, mesh);
    }
    followOperands();
    for (Operation& op : body_) {
      if (lacksStage(op)) place(&op, stages_->meshes().front());
    }
  }

  /// A sum of a gradient's shares starts out on the stage of the share that was built last. If the
  /// other share comes from further along, it would be sent back for the sum and then on again.
  void moveSumsToLaterShares() {
    const DenseSet<Operation*> sums = sumsThatAreOnlySent();
    DenseMap<Value, int> crossings;
    for (Operation& op : body_) {
      if (op.getNumResults() != 1 || free_.contains(op.getResult(0))) continue;
      if (sums.contains(&op)) {
        Value early = op.getOperand(0);
        Value late = op.getOperand(1);
        if (crossings.lookup(early) > crossings.lookup(late)) std::swap(early, late);
        if (crossings.lookup(early) < crossings.lookup(late) && stageOfValue(late) &&
            stageOfValue(early) == meshOfOp(&op)) {
          place(&op, stageOfValue(late));
        }
      }
      int most = 0;
      for (const Value operand : op.getOperands()) {
        const bool isSent = stageOfValue(operand) && stageOfValue(operand) != meshOfOp(&op);
        most = std::max(most, crossings.lookup(operand) + (isSent ? 1 : 0));
      }
      crossings[op.getResult(0)] = most;
    }
  }

  void copyFreeValues() {
    const SmallVector<Operation*> ops = opsOf(body_);
    for (Operation* op : llvm::reverse(ops)) {
      if (op->getNumResults() != 1 || !free_.contains(op->getResult(0))) continue;
      llvm::MapVector<MeshAttr, SmallVector<OpOperand*>> uses;
      for (OpOperand& use : op->getUses()) {
        if (const MeshAttr mesh = meshOfUse(use)) uses[mesh].push_back(&use);
      }
      if (isa<nn::InputOp>(op) && stages_) place(op, uses.size() == 1 ? uses.front().first : main_);
      if (isa<nn::Source>(op)) continue;
      if (uses.empty() && stages_ && !stageOf(op)) place(op, stages_->meshes().front());
      for (auto [index, entry] : llvm::enumerate(uses)) {
        Operation* copy = index == 0 ? op : OpBuilder(op).clone(*op);
        place(copy, entry.first);
        for (OpOperand* use : entry.second) use->set(copy->getResult(0));
      }
    }
  }

 private:
  bool lacksStage(Operation& op) const {
    return op.getNumResults() == 1 && !free_.contains(op.getResult(0)) && !stageOf(&op);
  }

  MeshAttr meshOfOp(Operation* op) const {
    const dist::ShardingAttr own = dist::shardingAttrOf(op->getResult(0));
    if (own && !stages_) return own.getMesh();
    return isa<nn::OptimizerStateOp>(op) ? main_ : stageOf(op);
  }

  /// Null for what any stage can have.
  MeshAttr stageOfValue(Value value) const {
    return free_.contains(value) ? nullptr : meshOfOp(value.getDefiningOp());
  }

  /// The sums in derivatives that their own stage reads only to add more to them.
  DenseSet<Operation*> sumsThatAreOnlySent() const {
    DenseSet<Operation*> sums;
    for (Operation& op : llvm::reverse(body_)) {
      if (!isa<nn::AddOp>(op) || !factOf(op.getLoc(), kDerivedFact)) continue;
      const auto isElsewhere = [&](OpOperand& use) {
        return sums.contains(use.getOwner()) || (meshOfUse(use) && meshOfUse(use) != meshOfOp(&op));
      };
      if (llvm::all_of(op.getUses(), isElsewhere)) sums.insert(&op);
    }
    return sums;
  }

  /// Null if any mesh will do.
  MeshAttr meshOfUse(OpOperand& use) const {
    Operation* user = use.getOwner();
    if (isa<nn::AssignOp, nn::GradientOp>(user)) {
      return meshOfOp(user->getOperand(0).getDefiningOp());
    }
    return user->getNumResults() == 1 ? meshOfOp(user) : nullptr;
  }

  void followOperands() {
    for (Operation& op : body_) {
      if (!lacksStage(op)) continue;
      const MeshAttr mesh = meshOfOperands(op, [&](Value each) { return stageOfValue(each); });
      if (mesh) place(&op, mesh);
    }
  }

  void place(Operation* op, MeshAttr mesh) const {
    stages_ ? stages_->place(op, mesh) : setStage(op, mesh);
  }

  Block& body_;
  MeshAttr main_;
  std::optional<pipeline::Stages> stages_;
  DenseSet<Value> free_;  // Any stage can have these without another's help.
};

}  // namespace

LogicalResult copyPerStage(ModuleOp module) {
  if (!module->hasAttr(kPipelineAttr)) return success();
  Block* body = modelBody(module);
  const FailureOr<plan::Pipeline> options = pipelineOf(module);
  const SmallVector<MeshAttr> meshes = meshesOf(module);
  if (!body || failed(options) || meshes.empty()) return failure();
  if (!options->has_axis()) {
    if (meshes.size() > 1) Placement(*body, meshes[0], std::nullopt).copyFreeValues();
    return success();
  }
  const FailureOr<pipeline::Stages> stages = pipeline::Stages::along(module, options->axis());
  if (failed(stages)) return failure();
  const pipeline::Stages& along = *stages;
  Placement placement(*body, meshes[0], along);
  placement.placeTheRest();
  placement.moveSumsToLaterShares();
  placement.copyFreeValues();
  return success();
}

}  // namespace meshwright
