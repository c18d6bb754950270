// The checks on dist.local_map and on the ops of its bodies, and how marks are batched.
#include "dialects/dist/ops.h"

namespace meshwright::dist {
namespace {

/// The size of a mesh axis of the enclosing region.
FailureOr<int64_t> groupSizeOf(Operation* op, StringRef axis) {
  const MeshAttr mesh = op->getParentOfType<LocalMapOp>().getMesh();
  if (const std::optional<int> found = mesh.findAxis(axis)) return mesh.getSizes()[*found];
  return op->emitOpError() << "names the axis '" << axis << "', which the mesh \"" << mesh.getText()
                           << "\" does not have";
}

/// Checks an op that cuts its input along `split` and joins the pieces along `join`, if given.
template <typename Op>
LogicalResult verifyCutAndJoin(Op op, std::optional<uint64_t> split, std::optional<uint64_t> join) {
  const FailureOr<int64_t> members = groupSizeOf(op, op.getAxis());
  if (failed(members)) return failure();
  for (const std::optional<uint64_t> dim : {split, join}) {
    if (dim && failed(nn::verifyDims(op, static_cast<int64_t>(*dim), op.getInput()))) {
      return failure();
    }
  }
  if (split && shapeOf(op.getInput())[*split] % *members != 0) {
    return op.emitOpError() << "cannot cut dimension " << *split << " of a piece of shape "
                            << listText(shapeOf(op.getInput())) << " into " << *members
                            << " equal blocks; pad it, or reshard outside the local_map";
  }
  if (op.getType().getRank() == rankOf(op.getInput())) return success();
  return op.emitOpError("keeps the number of dimensions");
}

/// `sharding`, for a tensor with `lead` more dimensions in front, which are left open.
ShardingAttr withLead(ShardingAttr sharding, int64_t lead) {
  Spec spec = sharding.getSpec();
  spec.dims.insert(spec.dims.begin(), lead, std::nullopt);
  return ShardingAttr::get(sharding.getContext(), sharding.getMesh(), spec);
}

}  // namespace

MeshAttr LocalMapOp::getMesh() { return cast<ShardingAttr>(getOutShardings()[0]).getMesh(); }

LogicalResult LocalMapOp::verify() {
  if (getOutputs().empty() || getOutShardings().size() != getNumResults()) {
    return emitOpError() << "has " << getNumResults() << " results and " << getOutShardings().size()
                         << " `out` shardings; it needs a result, and a sharding for each";
  }
  const ArrayRef<Attribute> declared =
      getInShardings() ? getInShardings()->getValue() : ArrayRef<Attribute>();
  if (getInShardings() && declared.size() != getNumOperands()) {
    return emitOpError() << "has " << getNumOperands() << " inputs and " << declared.size()
                         << " `in` shardings; give one for each, or none";
  }
  const auto verifyFor = [&](Attribute attribute, Value value) -> LogicalResult {
    const auto sharding = cast<ShardingAttr>(attribute);
    if (sharding.getMesh() == getMesh()) {
      return sharding.verifyFor(shapeOf(value), [&] { return emitOpError(); });
    }
    return emitOpError() << "names the meshes \"" << getMesh().getText() << "\" and \""
                         << sharding.getMesh().getText() << "\"; it runs on one";
  };
  for (auto [sharding, input] : llvm::zip(declared, getInputs())) {
    if (failed(verifyFor(sharding, input))) return failure();
  }
  for (auto [sharding, output] : llvm::zip(getOutShardings(), getOutputs())) {
    if (failed(verifyFor(sharding, output))) return failure();
  }
  if (getBodies().empty()) return emitOpError("needs a body");
  const auto sameElements = [](TypeRange pieces, TypeRange wholes) {
    return llvm::equal(pieces, wholes, [](Type piece, Type whole) {
      auto tensor = dyn_cast<RankedTensorType>(piece);
      return tensor && tensor.hasStaticShape() &&
             tensor.getElementType() == getElementTypeOrSelf(whole);
    });
  };
  for (Region& body : getBodies()) {
    auto yield = body.front().empty() ? nullptr : dyn_cast<YieldOp>(body.front().back());
    if (!yield || !sameElements(body.getArgumentTypes(), getOperandTypes()) ||
        !sameElements(yield.getOperandTypes(), getResultTypes())) {
      return emitOpError("needs each body to take a piece of each input, and to end by yielding a ")
             << "piece of each result, with the same element types";
    }
  }
  return success();
}

LogicalResult CoordinateOp::verify() { return groupSizeOf(*this, getAxis()); }

LogicalResult GroupReduceOp::verify() {
  const Type element = getType().getElementType();
  if (element.isInteger(1) || (getKind() == nn::Reduction::Avg && !isa<FloatType>(element))) {
    return emitOpError() << "cannot take the " << nn::stringifyReduction(getKind()) << " of "
                         << element << " values; convert them first";
  }
  return groupSizeOf(*this, getAxis());
}

LogicalResult GroupGatherOp::verify() { return verifyCutAndJoin(*this, std::nullopt, getDim()); }

LogicalResult GroupScatterOp::verify() {
  if (getType().getElementType().isInteger(1)) return emitOpError("cannot sum booleans");
  return verifyCutAndJoin(*this, getDim(), std::nullopt);
}

LogicalResult GroupExchangeOp::verify() { return verifyCutAndJoin(*this, getSplit(), getJoin()); }

LogicalResult GroupShiftOp::verify() { return verifyCutAndJoin(*this, std::nullopt, std::nullopt); }

nn::Tensor ShardOp::batched(ArrayRef<nn::Tensor> operands, int64_t lead) {
  return operands[0].builder().make<ShardOp>(operands[0].value(), withLead(getSharding(), lead));
}

nn::Tensor ReshardOp::batched(ArrayRef<nn::Tensor> operands, int64_t lead) {
  return operands[0].builder().make<ReshardOp>(operands[0].value(), withLead(getSharding(), lead));
}

}  // namespace meshwright::dist
