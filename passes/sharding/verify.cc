// Checks that every op is valid on the pieces that ranks hold, so that no partial value is dropped.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

bool isConsistent(Operation* op) {
  if (auto assign = dyn_cast<nn::AssignOp>(op)) {
    return dist::shardingOf(assign.getState()) == dist::shardingOf(assign.getValue());
  }
  if (isa<nn::OutputOp, nn::MetricOp>(op))
    return dist::shardingOf(op->getOperand(0)).partial.empty();
  if (auto again = dyn_cast<dist::AgainOp>(op)) {
    return dist::shardingOf(again.getInput()) == dist::shardingOf(again);
  }
  if (isa<nn::Shardable>(op) && op->getNumResults() == 1) return followsRule(op);
  return isa<nn::Source, dist::ReshardOp, dist::PackOp, dist::UnpackOp>(op) || dist::isStep(op);
}

LogicalResult verifyOp(Operation* op) {
  const SmallVector<Value> tensors = tensorsOf(op);
  if (!llvm::all_of(tensors, dist::shardingAttrOf)) {
    return op->emitOpError("has no sharding; run --propagate-shardings first");
  }
  if (isConsistent(op)) return success();
  InFlightDiagnostic error = op->emitOpError("cannot run on the pieces that ranks hold of ");
  llvm::interleave(
      tensors,
      [&](Value tensor) {
        error << dist::shardingAttrOf(tensor).describe(dist::meshOf(tensors.back()));
      },
      [&] { error << " and "; });
  return error << "; run --insert-reshards first";
}

}  // namespace

LogicalResult verifyShardings(ModuleOp module) {
  if (!modelBody(module) || !meshOf(module)) return failure();
  for (auto function : module.getOps<func::FuncOp>()) {
    for (Operation& op : function.getOps()) {
      if (!isa<func::ReturnOp>(op) && failed(verifyOp(&op))) return failure();
    }
  }
  return success();
}

}  // namespace meshwright
