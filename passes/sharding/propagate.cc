// Gives every value a sharding.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/infer.h"
#include "passes/sharding/op_sharding.h"
#include "passes/sharding/propagation.h"

namespace meshwright {
namespace {

/// The names of the axes over which annotations split each kind of value.
struct AnnotatedAxes {
  SetVector<StringAttr> weights;
  DenseSet<StringAttr> inputs;
  DenseSet<StringAttr> activations;

  explicit AnnotatedAxes(Block& body) {
    for (Operation& op : body) {
      if (op.getNumResults() != 1 || !dist::shardingAttrOf(op.getResult(0))) continue;
      const dist::Sharding& sharding = dist::shardingOf(op.getResult(0));
      Operation* marked = isa<dist::ShardOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
      for (const int axis : sharding.splitAxes()) {
        const StringAttr name = sharding.mesh.getNames()[axis];
        if (comesFromState(op.getResult(0))) {
          weights.insert(name);
        } else {
          (isa<nn::InputOp>(marked) ? inputs : activations).insert(name);
        }
      }
    }
  }
};

// An axis that splits weights and only inner values is tensor parallelism, with the sequence split
// between the products. One that splits weights and inputs may be that too, or data parallelism
// with the weights stored in parts, so the traffic decides.
void propagate(Block& body, ArrayRef<dist::MeshAttr> meshes) {
  const bool isFirstRun = llvm::none_of(body, [](Operation& op) {
    return isa<nn::Shardable>(op) && op.hasAttr(dist::kShardingAttr);
  });
  const AnnotatedAxes annotated(body);
  DenseSet<StringAttr> weightsFirst;
  SmallVector<StringAttr> contested;
  for (const StringAttr axis : annotated.weights) {
    if (annotated.inputs.contains(axis)) {
      if (isFirstRun) contested.push_back(axis);
    } else if (annotated.activations.contains(axis)) {
      weightsFirst.insert(axis);
    }
  }
  Propagation propagation(body, meshes);
  propagation.run(weightsFirst);
  int64_t least = contested.empty() ? 0 : propagation.traffic();
  for (const StringAttr axis : contested) {
    weightsFirst.insert(axis);
    propagation.run(weightsFirst);
    const int64_t traffic = propagation.traffic();
    if (traffic >= least) weightsFirst.erase(axis);
    least = std::min(least, traffic);
  }
  if (!contested.empty() && !weightsFirst.contains(contested.back())) propagation.run(weightsFirst);
  propagation.recordOrigins();
}

}  // namespace

LogicalResult propagateOver(Block& body, ArrayRef<dist::MeshAttr> meshes) {
  if (failed(verifyShardable(body))) return failure();
  copyCheapValuesPerUse(body);
  propagate(body, meshes);
  return success();
}

LogicalResult propagateShardings(ModuleOp module) {
  Block* body = modelBody(module);
  const SmallVector<dist::MeshAttr> meshes = meshesOf(module);
  if (!body || meshes.empty()) return failure();
  module->setAttr(dist::kMeshAttr, meshes[0]);
  return propagateOver(*body, meshes);
}

}  // namespace meshwright
