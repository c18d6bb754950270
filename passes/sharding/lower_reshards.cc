// Replaces each dist.reshard by the steps of its plan.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/reshard_plan.h"

namespace meshwright {

LogicalResult lowerReshards(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  for (auto reshard : llvm::to_vector(body->getOps<dist::ReshardOp>())) {
    Value value = reshard.getInput();
    if (!dist::shardingAttrOf(value)) {
      return reshard.emitOpError(
          "has an operand with no sharding; run --propagate-shardings first");
    }
    nn::Builder builder(reshard);
    for (const dist::Sharding& next :
         planReshard(dist::shardingOf(value), dist::shardingOf(reshard))) {
      value = dist::buildStep(builder, value, next);
    }
    reshard.replaceAllUsesWith(value);
    reshard.erase();
  }
  return success();
}

}  // namespace meshwright
