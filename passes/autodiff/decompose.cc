// Replaces composites by their definitions, once their compact derivatives have been taken.
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {

LogicalResult decomposeComposites(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  // A definition may use other composites.
  while (!body->getOps<nn::Composite>().empty()) {
    for (nn::Composite op : llvm::to_vector(body->getOps<nn::Composite>())) {
      nn::Builder builder(op);
      Value definition = op.decompose(builder);
      if (const dist::ShardingAttr sharding = dist::shardingAttrOf(op->getResult(0))) {
        definition = builder.create<dist::ShardOp>(definition, sharding);
      }
      op->getResult(0).replaceAllUsesWith(definition);
      op.erase();
    }
  }
  return success();
}

}  // namespace meshwright
