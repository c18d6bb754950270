#include "passes/model.h"

#include "dialects/exec/ops.h"
#include "dialects/limits.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

LogicalResult verifySize(Value tensor) {
  double count = 1;
  for (const int64_t size : shapeOf(tensor)) count *= std::max(static_cast<double>(size), 1.0);
  if (rankOf(tensor) <= limits::kMostDimensions && count <= limits::kMostElements) return success();
  return emitError(tensor.getLoc())
         << "a tensor of shape " << listText(shapeOf(tensor)) << " is past the limit of "
         << limits::kMostDimensions << " dimensions and 2^" << limits::kElementsLog2
         << " elements; give it a smaller shape";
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

DenseSet<int64_t> ranksOf(ArrayRef<dist::MeshAttr> meshes) {
  DenseSet<int64_t> ranks;
  for (const dist::MeshAttr mesh : meshes) {
    for (const int64_t position : llvm::seq(mesh.getRankCount())) {
      ranks.insert(mesh.getRankAt(position));
    }
  }
  return ranks;
}

LogicalResult verifyModelOp(Operation* op, int64_t& opsBefore) {
  if (++opsBefore > limits::kMostOps) {
    return emitError(op->getLoc()) << "here the model passes the limit of " << limits::kMostOps
                                   << " ops; shorten its loops, which are unrolled";
  }
  if (!isa_and_present<nn::NnDialect, dist::DistDialect>(op->getDialect())) {
    return op->emitOpError("cannot be part of a model; use ops of the nn and dist dialects");
  }
  for (const Value result : op->getResults()) {
    if (failed(verifySize(result))) return failure();
  }
  for (Region& region : op->getRegions()) {
    for (Operation& inner : region.getOps()) {
      if (failed(verifyModelOp(&inner, opsBefore))) return failure();
    }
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
  int64_t ops = 0;
  for (Operation& op : body->without_terminator()) {
    if (failed(verifyModelOp(&op, ops))) return failure();
  }
  if (llvm::none_of(*body,
                    llvm::IsaPred<nn::OutputOp, nn::MetricOp, nn::AssignOp, nn::MinimizeOp>)) {
    return emitError(body->getParentOp()->getLoc(), "the model has no result; add an nn.output");
  }
  return success(meshOf(module) != nullptr);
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

}  // namespace meshwright
