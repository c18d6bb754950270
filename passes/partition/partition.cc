// Turns the global program into a program with local shapes for each class of ranks.
#include <map>

#include "passes/model.h"
#include "passes/partition/exchange.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

using dist::Sharding;

/// The coordinates of ranks whose programs are equal but for their rank constants, by rank.
using RankClass = std::map<int64_t, Shape>;

SmallVector<RankClass> classifyRanks(Block& body, dist::MeshAttr mesh) {
  // Layers repeat, so there are few distinct tensors and steps.
  DenseSet<std::tuple<Type, Attribute, Attribute>> seen;
  SmallVector<Sharding> tensors;
  SmallVector<std::pair<Sharding, Sharding>> steps;
  for (Operation& op : body) {
    if (op.getNumResults() == 0) continue;
    const Value result = op.getResult(0);
    const Value input = dist::isStep(&op) ? op.getOperand(0) : result;
    if (!seen.insert({result.getType(), dist::shardingAttrOf(input), dist::shardingAttrOf(result)})
             .second) {
      continue;
    }
    tensors.push_back(dist::shardingOf(result));
    if (input != result) steps.emplace_back(dist::shardingOf(input), tensors.back());
  }

  std::map<std::vector<int64_t>, RankClass> bySignature;
  for (const int64_t position : llvm::seq(mesh.getRankCount())) {
    const Shape coordinates = mesh.getCoordinatesAt(position);
    std::vector<int64_t> signature;
    for (const Sharding& tensor : tensors) {
      llvm::append_range(signature, tensor.localShape(coordinates));
    }
    for (const auto& [from, to] : steps) {
      Exchange::at(from, to, coordinates).appendSignature(signature);
    }
    bySignature[signature][mesh.getRankAt(position)] = coordinates;
  }
  auto classes = llvm::to_vector(llvm::make_second_range(bySignature));
  llvm::sort(classes, [](const RankClass& a, const RankClass& b) {
    return a.begin()->first < b.begin()->first;
  });
  return classes;
}

void declareTensors(Block& body, OpBuilder& builder) {
  DenseSet<Value> assigned;
  for (auto assign : body.getOps<nn::AssignOp>()) assigned.insert(assign.getState());
  for (Operation& op : body) {
    const std::optional<exec::Role> role = exec::roleOf(&op);
    if (!role) continue;
    const bool isSource = isa<nn::Source>(op);
    const Value value = isSource ? op.getResult(0) : op.getOperand(0);
    builder.create<exec::TensorOp>(
        op.getLoc(), *role, exec::labelOf(&op), typeOf(value), dist::shardingOf(value).attr(),
        op.getAttrOfType<ElementsAttr>("init"), isSource && assigned.contains(value));
  }
}

void buildTask(func::FuncOp function, ArrayRef<Shape> coordinates, nn::Builder& builder) {
  IRMapping locals;
  for (Operation& op : function.getBody().front().without_terminator()) {
    builder.setLoc(op.getLoc());
    if (dist::isStep(&op)) {
      const Value input = op.getOperand(0);
      locals.map(op.getResult(0),
                 buildExchange(builder(locals.lookup(input)), dist::shardingOf(input),
                               dist::shardingOf(op.getResult(0)), coordinates));
      continue;
    }
    Operation* local = builder.clone(op, locals);
    local->removeAttr(dist::kShardingAttr);
    if (isa<nn::Source>(op)) local->removeAttr("init");
    for (auto [global, result] : llvm::zip_equal(op.getResults(), local->getResults())) {
      result.setType(typeOf(global).clone(dist::shardingOf(global).localShape(coordinates[0])));
    }
  }
}

}  // namespace

LogicalResult partitionRanks(ModuleOp module) {
  if (failed(verifyShardings(module))) return failure();
  Block& body = *modelBody(module);
  for (Operation& op : body) {
    if (isa<dist::ShardOp, dist::ReshardOp>(op)) {
      return op.emitOpError("must be lowered first; run --insert-reshards and --lower-reshards");
    }
  }
  const auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  nn::Builder builder(module.getLoc(), module.getContext());
  builder.setInsertionPointToEnd(module.getBody());
  declareTensors(body, builder);

  for (const RankClass& members : classifyRanks(body, meshOf(module))) {
    builder.setInsertionPointToEnd(module.getBody());
    builder.setLoc(module.getLoc());
    auto ranks = builder.create<exec::RankClassOp>(llvm::to_vector(llvm::make_first_range(members)),
                                                   IntegerAttr());
    ranks.getRegion().emplaceBlock();
    for (func::FuncOp function : functions) {
      builder.setInsertionPointToEnd(ranks.getBody());
      builder.setLoc(function.getLoc());
      const bool trains = !function.getOps<nn::AssignOp>().empty();
      auto task = builder.create<exec::TaskOp>(trains ? exec::kTrainTask : exec::kEvalTask);
      builder.setInsertionPointToEnd(&task.getRegion().emplaceBlock());
      buildTask(function, llvm::to_vector(llvm::make_second_range(members)), builder);
    }
  }
  for (func::FuncOp function : functions) function.erase();
  return success();
}

}  // namespace meshwright
