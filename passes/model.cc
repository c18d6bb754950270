#include "passes/model.h"

#include "dialects/exec/ops.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

constexpr int64_t kMaxTensorRank = 16;
constexpr int64_t kMaxElements = int64_t{1} << 48;

LogicalResult verifySize(Value tensor) {
  int64_t count = 1;
  for (const int64_t size : shapeOf(tensor)) {
    count = size > kMaxElements / count ? kMaxElements + 1 : count * std::max<int64_t>(size, 1);
  }
  if (rankOf(tensor) <= kMaxTensorRank && count <= kMaxElements) return success();
  return emitError(tensor.getLoc())
         << "a tensor of shape " << listText(shapeOf(tensor)) << " is past the limit of "
         << kMaxTensorRank << " dimensions and 2^48 elements";
}

LogicalResult verifyLabels(Block& body) {
  DenseMap<std::pair<exec::Role, StringAttr>, Operation*> seen;
  for (Operation& op : body) {
    std::optional<exec::Role> role = exec::roleOf(&op);
    if (!role) continue;
    // All state shares one namespace, that of a checkpoint.
    if (isa<nn::BufferOp, nn::OptimizerStateOp>(op)) role = exec::Role::Parameter;
    const StringAttr label = exec::labelOf(&op);
    if (label.empty()) return op.emitOpError("needs a name");
    if (isa<nn::MetricOp>(op) && (label == "step" || label == "step_ms")) {
      return op.emitOpError() << "has the name " << label
                              << ", which every step reports; rename it";
    }
    auto [first, isNew] = seen.try_emplace({*role, label}, &op);
    if (isNew) continue;
    InFlightDiagnostic error = op.emitOpError() << "repeats the name " << label << "; rename it";
    error.attachNote(first->second->getLoc()) << "first used here";
    return error;
  }
  return success();
}

}  // namespace

Block* modelBody(ModuleOp module) {
  auto main = module.lookupSymbol<func::FuncOp>(kMainFunction);
  if (!main || !main.getBody().hasOneBlock() || main.getNumArguments() + main.getNumResults() > 0) {
    emitError(main ? main.getLoc() : module.getLoc())
        << "a model is `func.func @main()`, with one block and no arguments or results; use "
        << "nn.input and nn.output for those";
    return nullptr;
  }
  return &main.getBody().front();
}

LogicalResult verifyModel(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body || failed(verifyLabels(*body))) return failure();
  for (Operation& op : *module.getBody()) {
    if (&op != body->getParentOp()) return op.emitOpError("cannot stand beside a model's @main");
  }
  for (Operation& op : body->without_terminator()) {
    if (!isa_and_present<nn::NnDialect, dist::DistDialect>(op.getDialect())) {
      return op.emitOpError("cannot be part of a model; use ops of the nn and dist dialects");
    }
    for (const Value result : op.getResults()) {
      if (failed(verifySize(result))) return failure();
    }
  }
  if (llvm::none_of(*body,
                    llvm::IsaPred<nn::OutputOp, nn::MetricOp, nn::AssignOp, nn::MinimizeOp>)) {
    return emitError(body->getParentOp()->getLoc(), "the model has no result; add an nn.output");
  }
  return success(meshOf(module) != nullptr);
}

dist::MeshAttr meshOf(ModuleOp module) {
  auto mesh = module->getAttrOfType<dist::MeshAttr>(dist::kMeshAttr);
  const WalkResult walk = module.walk([&](Operation* op) -> WalkResult {
    if (op->getNumResults() != 1) return success();
    const dist::ShardingAttr sharding = dist::shardingAttrOf(op->getResult(0));
    if (sharding && !mesh) mesh = sharding.getMesh();
    if (!sharding || sharding.getMesh() == mesh) return success();
    return op->emitError() << "this value is on the mesh \"" << sharding.getMesh().getText()
                           << "\", but others are on \"" << mesh.getText()
                           << "\"; a model runs on one mesh";
  });
  if (walk.wasInterrupted()) return nullptr;
  if (!mesh) return dist::MeshAttr::get(module.getContext(), {}, {}, {});
  if (llvm::any_of(mesh.getRanks(), [&](int64_t rank) { return rank >= mesh.getRankCount(); })) {
    emitError(module.getLoc()) << "the mesh \"" << mesh.getText() << "\" leaves ranks out; number "
                               << "its ranks from 0 to " << mesh.getRankCount() - 1;
    return nullptr;
  }
  return mesh;
}

SmallVector<Operation*> opsOf(Block& block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

void eraseDeadOps(Block& block) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) op.erase();
  }
}

}  // namespace meshwright
