// Copies activations and gathers next to their later uses, so that they need not be kept.
#include "passes/rematerialize/rematerialize.h"

#include "dialects/nn/precision.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/zero/options.h"

namespace meshwright {

bool isGuise(Operation* op) {
  if (op->getNumResults() != 1) return false;
  return isa<nn::View, dist::UnpackOp>(op) || nn::widenedFrom(op->getResult(0));
}

LogicalResult rematerialize(ModuleOp module) {
  const FailureOr<plan::Zero> zero = zeroOf(module);
  if (failed(zero) || failed(verifyShardings(module))) return failure();
  Block& body = *modelBody(module);
  // Copies of activations read the weights too, so they come first.
  recomputeRegions(body);
  if (zero->stage() == 3) regatherBuckets(body, zero->prefetch());
  eraseDeadOps(body);
  return success();
}

}  // namespace meshwright
