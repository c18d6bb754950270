#include "passes/partition/tensors.h"

#include "dialects/dist/bucket.h"
#include "dialects/exec/ops.h"

namespace meshwright {
namespace {

constexpr StringLiteral kCarriedAttrs[] = {"master_of", "nn.aliases"};

exec::TensorOp declare(OpBuilder& builder, Operation* op, const NamedAttrList& attributes,
                       RankedTensorType type, dist::ShardingAttr sharding, bool isAssigned) {
  auto tensor = builder.create<exec::TensorOp>(
      op->getLoc(), exec::roleOf(op).value(), cast<StringAttr>(attributes.get("label")), type,
      dist::Sharding::from(sharding, type.getShape()).attr(), attributes.get("init"), isAssigned);
  for (const StringRef name : kCarriedAttrs) {
    if (const Attribute value = attributes.get(name)) tensor->setAttr(name, value);
  }
  return tensor;
}

void declareMembers(OpBuilder& builder, Operation* op, bool isAssigned) {
  const Value bucket = op->getResult(0);
  const dist::Sharding own = dist::shardingOf(bucket);
  const auto marked = op->getAttrOfType<dist::ShardingAttr>(dist::kPartAttr);
  const dist::Sharding part = marked ? dist::Sharding::from(marked, own.shape) : own;
  const dist::Axes axes = dist::axesOf(part.dims[1]);
  Shape cuts{0};
  for (const int64_t member : llvm::seq(dist::extentOf(own.mesh.getSizes(), axes))) {
    Shape coordinates(own.mesh.getSizes().size());
    for (int64_t left = member; const int axis : llvm::reverse(axes)) {
      coordinates[axis] = left % own.mesh.getSizes()[axis];
      left /= own.mesh.getSizes()[axis];
    }
    cuts.push_back(cuts.back() + part.localShape(coordinates)[1]);
  }
  for (const dist::Member& member : dist::membersOf(op)) {
    exec::TensorOp tensor =
        declare(builder, op, member.attributes, typeOf(bucket).clone(member.type.getShape()),
                cast<dist::ShardingAttr>(member.attributes.get(dist::kShardingAttr)), isAssigned);
    tensor.setBucketAttr(exec::labelOf(op));
    tensor.setPosition(member.position);
    tensor.setCutAxes(ArrayRef<int64_t>(Shape(axes.begin(), axes.end())));
    tensor.setCuts(ArrayRef<int64_t>(cuts));
    tensor.setWhole(own.dims[1].empty());
  }
}

}  // namespace

void declareTensors(Block& body, OpBuilder& builder) {
  DenseSet<Value> assigned;
  for (auto assign : body.getOps<nn::AssignOp>()) assigned.insert(assign.getState());
  for (Operation& op : body) {
    if (!exec::roleOf(&op)) continue;
    const bool isSource = isa<nn::Source>(op);
    const Value value = isSource ? op.getResult(0) : op.getOperand(0);
    const bool isAssigned = isSource && assigned.contains(value);
    if (op.hasAttr(dist::kMembersAttr)) {
      declareMembers(builder, &op, isAssigned);
    } else {
      declare(builder, &op, op.getAttrDictionary(), typeOf(value), dist::shardingAttrOf(value),
              isAssigned);
    }
  }
}

}  // namespace meshwright
