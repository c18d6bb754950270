#include "passes/model.h"

#include "dialects/exec/ops.h"
#include "dialects/nn/derivatives.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace meshwright {
namespace {

DenseSet<int64_t> ranksOf(ArrayRef<dist::MeshAttr> meshes) {
  DenseSet<int64_t> ranks;
  for (const dist::MeshAttr mesh : meshes) {
    for (const int64_t position : llvm::seq(mesh.getRankCount())) {
      ranks.insert(mesh.getRankAt(position));
    }
  }
  return ranks;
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

SmallVector<dist::MeshAttr> namedMeshes(ModuleOp module) {
  SetVector<dist::MeshAttr> meshes;
  auto own = module->getAttrOfType<dist::MeshAttr>(dist::kMeshAttr);
  if (own) meshes.insert(own);
  module.walk<WalkOrder::PreOrder>([&](Operation* op) {
    if (auto region = dyn_cast<dist::LocalMapOp>(op)) meshes.insert(region.getMesh());
    if (auto tensor = dyn_cast<exec::TensorOp>(op)) meshes.insert(tensor.getSharding().getMesh());
    if (op->getNumResults() != 1) return;
    if (auto sharding = dist::shardingAttrOf(op->getResult(0))) meshes.insert(sharding.getMesh());
  });
  SmallVector<dist::MeshAttr> listed(meshes.begin(), meshes.end());
  if (listed.empty()) return {dist::MeshAttr::get(module.getContext(), {}, {}, {})};
  llvm::stable_sort(MutableArrayRef(listed).drop_front(own ? 1 : 0),
                    [](auto a, auto b) { return a.getRankCount() > b.getRankCount(); });
  return listed;
}

SmallVector<dist::MeshAttr> meshesOf(ModuleOp module) {
  SmallVector<dist::MeshAttr> meshes = namedMeshes(module);
  if (!module.getOps<exec::RankClassOp>().empty()) return meshes;
  const DenseSet<int64_t> ranks = ranksOf(meshes);
  for (const int64_t rank : llvm::seq<int64_t>(ranks.size())) {
    if (ranks.contains(rank)) continue;
    emitError(module.getLoc()) << "the mesh \"" << meshes[0].getText() << "\" leaves ranks out, "
                               << "and no other has rank " << rank
                               << "; number the ranks from 0 to " << ranks.size() - 1;
    return {};
  }
  return meshes;
}

dist::MeshAttr meshOf(ModuleOp module) {
  const SmallVector<dist::MeshAttr> meshes = meshesOf(module);
  return meshes.empty() ? nullptr : meshes[0];
}

int64_t rankCountOf(ModuleOp module) {
  // Partitioning leaves no trace of a mesh that held only inner values.
  int64_t classified = 0;
  for (auto ranks : module.getOps<exec::RankClassOp>()) classified += std::ssize(ranks.getRanks());
  return classified > 0 ? classified : ranksOf(meshesOf(module)).size();
}

SmallVector<Operation*> opsOf(Block& block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

void simplifyModel(ModuleOp module) {
  MLIRContext* context = module.getContext();
  RewritePatternSet patterns(context);
  context->getLoadedDialect<nn::NnDialect>()->getCanonicalizationPatterns(patterns);
  // Stopping early leaves a model that is only less simple.
  (void)applyPatternsGreedily(module, std::move(patterns),
                              GreedyRewriteConfig().setUseTopDownTraversal());
  IRRewriter rewriter(context);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, module);
}

void eraseDeadOps(Block& block) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) op.erase();
  }
}

DenseSet<Value> valuesFrom(Block& body, function_ref<bool(Operation*)> origins) {
  DenseSet<Value> found;
  for (Operation& op : body) {
    if (origins(&op) ||
        llvm::any_of(op.getOperands(), [&](Value v) { return found.contains(v); })) {
      found.insert_range(op.getResults());
    }
  }
  return found;
}

DenseSet<Value> valuesWithGradients(Block& body, DenseSet<Value> variables) {
  DenseSet<Value> found = std::move(variables);
  for (Operation& op : body) {
    auto parameter = dyn_cast<nn::ParameterOp>(op);
    const bool follows = llvm::any_of(op.getOperands(), [&](Value v) { return found.contains(v); });
    if (parameter ? !parameter.getFrozen() : follows && nn::passesGradients(&op)) {
      found.insert_range(llvm::make_filter_range(op.getResults(), isFloatTensor));
    }
  }
  return found;
}

LogicalResult verifyPropagated(Block& body) {
  for (Operation& op : body) {
    if (op.getNumResults() > 0 && !dist::shardingAttrOf(op.getResult(0))) {
      return op.emitOpError("has no sharding; run --propagate-shardings first");
    }
  }
  return success();
}

}  // namespace meshwright
