#include "dialects/dist/ops.h"

#include "dialects/dist/bucket.h"
#include "dialects/dist/mesh_storage.h"
#include "dialects/dist/remembered.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/dist/dialect.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/dist/attrs.cc.inc"

namespace meshwright::dist {
namespace {

LogicalResult verifyResultSharding(Operation* op) {
  const Value result = op->getResult(0);
  const ShardingAttr sharding = shardingAttrOf(result);
  if (sharding.getSpec().reduction == nn::Reduction::Avg && !isFloatTensor(result)) {
    return op->emitError() << "a " << result.getType() << " cannot be a partial avg, since a mean "
                           << "of integers is none; use partial sum, or convert it to floats";
  }
  return sharding.verifyFor(shapeOf(result), [&] { return op->emitError(); });
}

ArrayAttr axisNames(MeshAttr mesh, const Axes& axes) {
  SmallVector<Attribute> names;
  for (const int axis : axes) names.push_back(mesh.getNames()[axis]);
  return ArrayAttr::get(mesh.getContext(), names);
}

/// Whether one dimension gets other block lengths over `axes`, and nothing else changes. That is a
/// send_recv, but may be written as an all_to_all.
bool changesOnlyBlocks(Sharding from, const Sharding& to, ArrayAttr axes) {
  for (auto [before, after] : llvm::zip_equal(from.dims, to.dims)) {
    if (before.empty() || after.empty() || axisNames(to.mesh, after.back().axes) != axes) continue;
    before.back().blocks = after.back().blocks;
  }
  return from == to;
}

/// `axes` is null for a step that follows none.
LogicalResult verifyStep(Operation* op, Step::Kind kind, ArrayAttr axes) {
  if (failed(verifyResultSharding(op))) return failure();
  const Value input = op->getOperand(0);
  if (!shardingAttrOf(input)) return op->emitOpError("needs an operand that has a sharding");
  const Interned& to = internedOf(op->getResult(0));
  const std::optional<Step>& step = stepBetween(internedOf(input), to);
  if (step && step->kind == kind && (!axes || axisNames(to.mesh, step->axes) == axes)) {
    return success();
  }
  if (step && kind == Step::Kind::AllToAll && changesOnlyBlocks(shardingOf(input), to, axes)) {
    return success();
  }
  InFlightDiagnostic error = op->emitOpError();
  if (axes) error << "over " << axes << " ";
  const MeshAttr shared = meshOf(input) == to.mesh ? to.mesh : MeshAttr();
  return error << "does not lead from " << shardingAttrOf(input).describe(shared) << " to "
               << to.attr().describe(shared) << "; dist.reshard can";
}

/// A cotangent is laid out like its value, but is never asked to be partial.
nn::Tensor markLike(nn::Tensor g, ShardingAttr sharding) {
  const Spec spec{sharding.getSpec().dims};
  return g.builder().make<ShardOp>(
      g.value(), ShardingAttr::get(sharding.getContext(), sharding.getMesh(), spec));
}

}  // namespace
}  // namespace meshwright::dist

#define GET_OP_CLASSES
#include "dialects/dist/ops.cc.inc"

namespace meshwright::dist {

void DistDialect::initialize() {
  detail::Memory::registerIn(getContext());
  addAttributes<MeshAttr, ShardingAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/dist/ops.cc.inc"
      >();
}

LogicalResult DistDialect::verifyOperationAttribute(Operation* op, NamedAttribute attribute) {
  if (attribute.getName() == kMeshAttr) {
    if (isa<ModuleOp>(op) && isa<MeshAttr>(attribute.getValue())) return success();
    return op->emitError("dist.mesh must be a #dist.mesh, on a module");
  }
  if (attribute.getName() == kMembersAttr || attribute.getName() == kPartAttr) {
    return verifyBucketAttribute(op, attribute);
  }
  if (attribute.getName() != kShardingAttr) {
    return op->emitError() << attribute.getName() << " is unknown; did you mean dist.sharding?";
  }
  auto sharding = dyn_cast<ShardingAttr>(attribute.getValue());
  auto type =
      op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResultTypes()[0]) : nullptr;
  if (!sharding || !type || !type.hasStaticShape() || op->getDialect() == this) {
    return op->emitError("dist.sharding must be a #dist.sharding, on an nn op with one result; ")
           << "mark other values with dist.shard";
  }
  if (isa<nn::Source>(op) && !sharding.getSpec().partial.empty()) {
    return op->emitError("an input or a piece of state cannot be partial");
  }
  return verifyResultSharding(op);
}

LogicalResult ShardOp::verify() { return verifyResultSharding(*this); }

nn::FactorRule ShardOp::getFactorRule() { return nn::FactorRule::elementwise(*this); }

nn::Tensor ShardOp::pullback(unsigned /*operand*/, nn::Tensor g) {
  return markLike(g, getSharding());
}

LogicalResult ReshardOp::verify() { return verifyResultSharding(*this); }

nn::Tensor ReshardOp::pullback(unsigned /*operand*/, nn::Tensor g) {
  // The reverse reshard. Its target is open: propagation takes it from the gradient's users.
  const Spec open{std::vector<std::optional<DimLayout>>(g.rank())};
  return g.builder().make<ReshardOp>(
      markLike(g, getSharding()).value(),
      ShardingAttr::get(getContext(), getSharding().getMesh(), open));
}

Value buildStep(nn::Builder& builder, Value input, const Sharding& to) {
  const Step step = Step::between(shardingOf(input), to).value();
  const auto build = [&]<typename Op>() -> Value {
    return builder.create<Op>(input, axisNames(to.mesh, step.axes), to.attr());
  };
  switch (step.kind) {
    case Step::Kind::AllReduce:
      return build.operator()<AllReduceOp>();
    case Step::Kind::AllGather:
      return build.operator()<AllGatherOp>();
    case Step::Kind::ReduceScatter:
      return build.operator()<ReduceScatterOp>();
    case Step::Kind::AllToAll:
      return build.operator()<AllToAllOp>();
    case Step::Kind::LocalSlice:
      return build.operator()<LocalSliceOp>();
    case Step::Kind::MakePartial:
      return build.operator()<MakePartialOp>();
    case Step::Kind::Permute:
      return builder.create<PermuteOp>(input, to.attr());
    case Step::Kind::SendRecv:
      return builder.create<SendRecvOp>(input, to.attr());
  }
  llvm_unreachable("every kind is handled");
}

bool isStep(Operation* op) {
  return isa<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp, LocalSliceOp, MakePartialOp,
             PermuteOp, SendRecvOp>(op);
}

bool leavesMesh(Operation* op) {
  return isStep(op) && meshOf(op->getOperand(0)) != meshOf(op->getResult(0));
}

}  // namespace meshwright::dist
