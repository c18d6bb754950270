#include "passes/sharding/annotations.h"

#include "passes/locations.h"

namespace meshwright {
namespace {

using dist::ShardingAttr;

bool isOpen(ShardingAttr attr, size_t dim) {
  return dim < attr.getSpec().dims.size() && !attr.getSpec().dims[dim];
}

bool disagree(ShardingAttr first, ShardingAttr second, ArrayRef<int64_t> shape) {
  const dist::Sharding a = dist::Sharding::from(first, shape);
  const dist::Sharding b = dist::Sharding::from(second, shape);
  if (a.mesh != b.mesh || a.partial != b.partial || a.reduction != b.reduction) return true;
  dist::Axes axes;
  for (const size_t dim : llvm::seq(shape.size())) {
    if (!isOpen(first, dim) && !isOpen(second, dim) && a.dims[dim] != b.dims[dim]) return true;
    llvm::append_range(axes, dist::axesOf(isOpen(first, dim) ? b.dims[dim] : a.dims[dim]));
  }
  llvm::sort(axes);
  return std::ranges::adjacent_find(axes) != axes.end();
}

/// What is said of the op itself. A fill or a broadcast is made where it is used.
dist::MeshAttr statedMesh(Operation& op, dist::MeshAttr main) {
  if (const ShardingAttr own = dist::shardingAttrOf(op.getResult(0))) return own.getMesh();
  if (isa<nn::OptimizerStateOp>(op) && rankOf(op.getResult(0)) == 0) return main;
  Operation* follows = &op;
  while (isa<nn::Repeat>(follows)) {
    if (!follows->hasOneUse()) return nullptr;
    follows = *follows->user_begin();
  }
  return stageOf(follows);
}

}  // namespace

Location annotationOf(Operation* op) {
  auto place = dyn_cast_if_present<LocationAttr>(factOf(op->getLoc(), kAnnotationFact));
  return place ? Location(place) : op->getLoc();
}

bool comesFromState(Value value) {
  Operation* op = value.getDefiningOp();
  while (isa<nn::View, nn::ConvertOp, nn::WatchOp, dist::ShardOp>(op)) {
    op = op->getOperand(0).getDefiningOp();
  }
  return isa<nn::ParameterOp, nn::BufferOp, nn::OptimizerStateOp, dist::UnpackOp>(op);
}

LogicalResult verifyAnnotations(Block& body) {
  DenseMap<Value, SmallVector<Operation*, 1>> marks;
  for (Operation& op : body) {
    if (op.hasAttr(dist::kShardingAttr)) marks[op.getResult(0)].push_back(&op);
    auto mark = dyn_cast<dist::ShardOp>(op);
    if (!mark) continue;
    for (Operation* earlier : marks[mark.getInput()]) {
      const ShardingAttr other = dist::shardingAttrOf(earlier->getResult(0));
      if (!disagree(other, mark.getSharding(), shapeOf(mark))) continue;
      const dist::MeshAttr shared =
          other.getMesh() == dist::meshOf(mark) ? other.getMesh() : dist::MeshAttr();
      InFlightDiagnostic error = emitError(mark.getLoc())
                                 << "this value is marked " << mark.getSharding().describe(shared)
                                 << " here, and " << other.describe(shared)
                                 << " elsewhere; keep one mark, or "
                                 << "reshard the value to have it both ways";
      error.attachNote(annotationOf(earlier)) << "the other mark";
      return error;
    }
    marks[mark.getInput()].push_back(mark);
  }
  return success();
}

dist::MeshAttr stageOf(Operation* op) {
  return dyn_cast_if_present<dist::MeshAttr>(factOf(op->getLoc(), kMeshFact));
}

void setStage(Operation* op, dist::MeshAttr mesh) {
  op->setLoc(withFact(op->getLoc(), kMeshFact, mesh));
}

dist::MeshAttr meshOfOperands(Operation& op, function_ref<dist::MeshAttr(Value)> meshOfValue) {
  dist::MeshAttr mesh;
  std::pair<bool, int64_t> best;
  for (const Value operand : op.getOperands()) {
    const std::pair weight(comesFromState(operand), elementsIn(operand));
    if (!meshOfValue(operand) || (mesh && weight <= best)) continue;
    mesh = meshOfValue(operand);
    best = weight;
  }
  return mesh;
}

DenseMap<Value, dist::MeshAttr> assignMeshes(Block& body, ArrayRef<dist::MeshAttr> meshes) {
  DenseMap<Value, dist::MeshAttr> assigned;
  const auto known = [&](Value value) { return assigned.lookup(value); };
  const auto forward = [&] {
    for (Operation& op : body) {
      if (op.getNumResults() != 1 || assigned.contains(op.getResult(0))) continue;
      dist::MeshAttr mesh = statedMesh(op, meshes[0]);
      if (!mesh) mesh = meshOfOperands(op, known);
      if (mesh) assigned[op.getResult(0)] = mesh;
    }
  };
  if (meshes.size() > 1 || llvm::any_of(llvm::make_pointer_range(body), stageOf)) {
    forward();
    // In program order, so that what is left goes to its first user.
    for (Operation& op : body) {
      const dist::MeshAttr mesh =
          op.getNumResults() == 1 ? assigned.lookup(op.getResult(0)) : meshOfOperands(op, known);
      SmallVector<Value> pending(op.getOperands());
      while (mesh && !pending.empty()) {
        const Value value = pending.pop_back_val();
        if (!assigned.try_emplace(value, mesh).second) continue;
        llvm::append_range(pending, value.getDefiningOp()->getOperands());
      }
    }
    forward();
  }
  for (Operation& op : body) {
    for (const Value result : op.getResults()) assigned.try_emplace(result, meshes[0]);
  }
  return assigned;
}

}  // namespace meshwright
