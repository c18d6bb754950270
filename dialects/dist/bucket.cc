#include "dialects/dist/bucket.h"

namespace meshwright::dist {
namespace {

int64_t blockCount(const Sharding& sharding) {
  return extentOf(sharding.mesh.getSizes(), sharding.splitAxes());
}

bool haveSameRanks(MeshAttr a, MeshAttr b) {
  return a.getRankCount() == b.getRankCount() && a.getRanks() == b.getRanks();
}

/// Gives the position after the tensor's longest block.
FailureOr<int64_t> verifyMember(Operation* op, Value bucket, Value tensor, int64_t position) {
  if (rankOf(bucket) != 2) return op->emitOpError("needs a bucket of two dimensions");
  if (!shardingAttrOf(bucket) || !shardingAttrOf(tensor)) return position;
  const Sharding rows = shardingOf(bucket);
  const Sharding member = shardingOf(tensor);
  if (!haveSameRanks(rows.mesh, member.mesh) || !rows.dims[1].empty() ||
      blockCount(rows) != rows.shape[0] || blockCount(member) != rows.shape[0] ||
      extentOf(rows.mesh.getSizes(), rows.partial) !=
          extentOf(member.mesh.getSizes(), member.partial)) {
    return op->emitOpError() << "needs a whole row of the bucket for each block of "
                             << member.attr().describe(member.mesh) << ", but has "
                             << rows.attr().describe(member.mesh);
  }
  if (position < 0 || member.largestLocalElements() > rows.shape[1] - position) {
    return op->emitOpError() << "has no room for a block of " << member.largestLocalElements()
                             << " elements at " << position;
  }
  return position + member.largestLocalElements();
}

LogicalResult verifyOwnSharding(Operation* op) {
  const Value result = op->getResult(0);
  return shardingAttrOf(result).verifyFor(shapeOf(result), [&] { return op->emitError(); });
}

}  // namespace

LogicalResult PackOp::verify() {
  if (failed(verifyOwnSharding(*this))) return failure();
  if (getInputs().size() != getPositions().size()) {
    return emitOpError("needs a position for each operand");
  }
  FailureOr<int64_t> end = int64_t{0};
  for (auto [input, position] : llvm::zip_equal(getInputs(), getPositions())) {
    if (position < *end) return emitOpError() << "has blocks that overlap at " << position;
    if (end = verifyMember(*this, getResult(), input, position); failed(end)) return failure();
  }
  return success();
}

LogicalResult UnpackOp::verify() {
  if (failed(verifyOwnSharding(*this))) return failure();
  return verifyMember(*this, getInput(), getResult(), getPositionAttr().getInt());
}

nn::FactorRule AgainOp::getFactorRule() {
  nn::FactorRule rule = nn::FactorRule::elementwise(*this);
  rule.linearSets = {{0}};
  return rule;
}

DictionaryAttr Member::attr() const {
  NamedAttrList all(attributes);
  all.set("type", TypeAttr::get(type));
  all.set("position", Builder(type.getContext()).getI64IntegerAttr(position));
  return all.getDictionary(type.getContext());
}

SmallVector<Member> membersOf(Operation* bucket) {
  SmallVector<Member> members;
  auto listed = bucket->getAttrOfType<ArrayAttr>(kMembersAttr);
  if (!listed) return members;
  for (auto entry : listed.getAsRange<DictionaryAttr>()) {
    members.push_back({NamedAttrList(entry),
                       cast<RankedTensorType>(entry.getAs<TypeAttr>("type").getValue()),
                       entry.getAs<IntegerAttr>("position").getInt()});
  }
  return members;
}

void setMembers(Operation* bucket, ArrayRef<Member> members) {
  const auto listed =
      llvm::map_to_vector(members, [](const Member& member) -> Attribute { return member.attr(); });
  bucket->setAttr(kMembersAttr, ArrayAttr::get(bucket->getContext(), listed));
}

LogicalResult verifyBucketAttribute(Operation* op, NamedAttribute attribute) {
  if (attribute.getName() == kPartAttr) {
    if (!isa<nn::ParameterOp>(op)) return op->emitError("dist.part belongs on a parameter");
    auto part = dyn_cast<ShardingAttr>(attribute.getValue());
    if (!part) return op->emitError("dist.part must be a #dist.sharding");
    return part.verifyFor(shapeOf(op->getResult(0)), [&] { return op->emitError(); });
  }
  if (!isa<nn::ParameterOp, nn::OptimizerStateOp>(op) || rankOf(op->getResult(0)) != 2) {
    return op->emitError() << attribute.getName() << " belongs on state of two dimensions";
  }
  const auto isMember = [](Attribute each) {
    auto entry = dyn_cast<DictionaryAttr>(each);
    auto type = entry ? entry.getAs<TypeAttr>("type") : nullptr;
    return type && isa<RankedTensorType>(type.getValue()) && entry.getAs<StringAttr>("label") &&
           entry.getAs<IntegerAttr>("position") && entry.getAs<ShardingAttr>(kShardingAttr);
  };
  auto listed = dyn_cast<ArrayAttr>(attribute.getValue());
  if (listed && llvm::all_of(listed, isMember)) return success();
  return op->emitError("dist.members must list each one's label, type, position and dist.sharding");
}

}  // namespace meshwright::dist
