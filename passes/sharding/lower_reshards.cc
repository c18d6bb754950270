// Replaces each dist.reshard by the steps of its plan.
#include "dialects/dist/remembered.h"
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
    const dist::Interned& from = dist::internedOf(value);
    const dist::Interned& to = dist::internedOf(reshard);
    const auto& plan = dist::remembered(module.getContext(), dist::Facts(&from, &to),
                                        [&] { return planReshard(from, to); });
    for (const dist::Sharding& next : plan) value = dist::buildStep(builder, value, next);
    reshard.replaceAllUsesWith(value);
    reshard.erase();
  }
  return success();
}

}  // namespace meshwright
