// Marks the tensors of a node as its device annotations say.
#include "frontend/onnx/graph.h"

namespace meshwright::onnx_import {

FailureOr<Value> GraphImporter::marked(Value tensor, const Placement& placement,
                                       const Origin& origin) {
  if (!tensor || built_.isConstant(tensor)) return tensor;
  const absl::StatusOr<dist::ShardingAttr> sharding =
      devices_.shardingOf(placement, shapeOf(tensor));
  if (!sharding.ok()) {
    return fail(origin.describe() + ": its sharding of '" + placement.tensor + "' " +
                Twine(sharding.status().message()) +
                "; correct the model's device annotations, or remove them");
  }
  // A weight or an input is stored as its first reader wants it.
  if (tensor.getDefiningOp<nn::Source>() && !dist::shardingAttrOf(tensor)) {
    dist::setSharding(tensor, *sharding);
  }
  if (dist::shardingAttrOf(tensor) == *sharding) return tensor;
  return Value(builder_.create<dist::ShardOp>(tensor, *sharding));
}

FailureOr<GraphImporter::Bindings> GraphImporter::markTensors(const onnx::NodeProto& node,
                                                              const Names& names,
                                                              const Origin& origin) {
  Bindings before;
  for (const Placement& placement : devices_.placementsOf(node)) {
    if (!llvm::is_contained(names, placement.tensor) || !find(placement.tensor)) continue;
    Value& tensor = entries_[placement.tensor].tensor;
    const FailureOr<Value> next = marked(tensor, placement, origin);
    if (failed(next)) return failure();
    before.emplace_back(placement.tensor, std::exchange(tensor, *next));
  }
  return before;
}

}  // namespace meshwright::onnx_import
