#include "frontend/debug/one_rank.h"

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

Location withoutPlacement(Location location) {
  auto fused = dyn_cast<FusedLocWith<DictionaryAttr>>(location);
  if (!fused) return location;
  NamedAttrList facts(fused.getMetadata());
  for (const StringRef name : {kMeshFact, kStageFact, kRecomputeFact}) facts.erase(name);
  MLIRContext* context = location.getContext();
  return FusedLoc::get(context, fused.getLocations(), facts.getDictionary(context));
}

/// Outside a local map, every op of the dist dialect returns its operand.
void removeMove(Operation* op) {
  Value value = op->getOperand(0);
  // A derivative may be asked for with respect to only one of the two.
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<nn::Derivative>)) {
    value = OpBuilder(op).create<nn::WatchOp>(op->getLoc(), value);
  }
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

}  // namespace

LogicalResult moveToOneRank(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<plan::Pipeline> pipeline = pipelineOf(module);
  if (!body || failed(pipeline)) return failure();
  for (const StringRef name : {dist::kMeshAttr, kZeroAttr, kMemoryAttr, kPipelineAttr}) {
    module->removeAttr(name);
  }
  if (pipeline->loss() != "exact") {
    plan::Pipeline kept;
    kept.set_micro_batches(pipeline->micro_batches());
    kept.set_loss(pipeline->loss());
    if (pipeline->has_micro_batch_losses()) {
      kept.set_micro_batch_losses(pipeline->micro_batch_losses());
    }
    setPipeline(module, kept);
  }
  for (Operation* op : opsOf(*body)) {
    op->setLoc(withoutPlacement(op->getLoc()));
    op->removeAttr(dist::kShardingAttr);
    if (isa<dist::DistDialect>(op->getDialect()) && op->getNumOperands() == 1 &&
        op->getNumResults() == 1) {
      removeMove(op);
    }
  }
  return success();
}

}  // namespace meshwright
