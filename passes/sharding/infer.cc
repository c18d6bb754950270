#include "passes/sharding/infer.h"

#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {

FailureOr<SmallVector<dist::Sharding>> inferShardings(ArrayRef<Value> values, Block& body,
                                                      Block::iterator end, dist::MeshAttr mesh) {
  const Location place = body.getParentOp()->getLoc();
  const OwningOpRef<ModuleOp> scratch = ModuleOp::create(place);
  if (auto original = body.getParentOp()->getParentOfType<ModuleOp>()) {
    (*scratch)->setAttrs(original->getAttrDictionary());
  }
  nn::Builder builder(place, body.getParentOp()->getContext());
  builder.setInsertionPointToEnd(scratch.get().getBody());
  auto main = builder.create<func::FuncOp>(kMainFunction, builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(main.addEntryBlock());

  // Outputs keep values alive, and follow them through simplification.
  IRMapping copies;
  for (Operation& op : llvm::make_range(body.begin(), end)) {
    if (op.getNumResults() == 0 && !isa<nn::OutputOp, nn::MetricOp>(op)) continue;
    Operation* copy = builder.clone(op, copies);
    if (!isa<dist::ShardOp, dist::LocalMapOp>(op)) continue;
    for (const Value result : copy->getResults()) {
      if (op.use_empty() || llvm::any_of(op.getUsers(), [&](Operation* user) {
            Operation* outer = body.findAncestorOpInBlock(*user);
            return !outer || (end != body.end() && !outer->isBeforeInBlock(&*end));
          })) {
        builder.create<nn::OutputOp>("mark", result);
      }
    }
  }
  const auto asked = llvm::map_to_vector(values, [&](Value value) {
    return builder.create<nn::OutputOp>("asked", copies.lookup(value));
  });
  builder.create<func::ReturnOp>();

  SmallVector<dist::MeshAttr> meshes = namedMeshes(*scratch);
  if (mesh && meshes[0].getSizes().empty()) meshes[0] = mesh;
  if (failed(expandLocalMaps(*scratch)) || failed(expandRandom(*scratch)) ||
      failed(expandGradients(*scratch)) || failed(decomposeComposites(*scratch))) {
    return failure();
  }
  simplifyModel(*scratch);
  if (failed(propagateOver(main.front(), meshes))) return failure();
  return llvm::map_to_vector(asked,
                             [](nn::OutputOp each) { return dist::shardingOf(each.getValue()); });
}

}  // namespace meshwright
