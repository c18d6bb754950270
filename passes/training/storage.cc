#include "passes/training/storage.h"

#include "dialects/dist/bucket.h"
#include "dialects/nn/precision.h"

namespace meshwright {
namespace {

constexpr StringLiteral kMasterSuffix = ".w_0";

/// The attributes of the state that goes with a parameter which has `own`.
NamedAttrList attributesFor(const NamedAttrList& own, StringRef suffix, bool isMaster) {
  auto label = cast<StringAttr>(own.get("label"));
  NamedAttrList derived;
  derived.set("label", StringAttr::get(label.getContext(), label.getValue() + suffix));
  if (const Attribute sharding = own.get(dist::kShardingAttr)) {
    derived.set(dist::kShardingAttr, sharding);
  }
  if (isMaster) derived.set("master_of", label);
  if (isMaster && own.get("init")) derived.set("init", own.get("init"));
  return derived;
}

nn::Tensor declare(nn::Builder& builder, nn::ParameterOp parameter, StringRef suffix,
                   bool isMaster) {
  Type type = parameter.getType();
  if (nn::isHalf(parameter.getResult())) type = parameter.getType().clone(builder.getF32Type());
  auto state = builder.create<nn::OptimizerStateOp>(type, "");
  state->setAttrs(attributesFor(parameter->getAttrDictionary(), suffix, isMaster));
  if (const dist::ShardingAttr part = partOf(parameter)) dist::setSharding(state, part);
  SmallVector<dist::Member> members = dist::membersOf(parameter);
  for (dist::Member& member : members) {
    member.attributes = attributesFor(member.attributes, suffix, isMaster);
  }
  if (!members.empty()) dist::setMembers(state, members);
  return builder(state);
}

}  // namespace

void useStored(Value stored, ArrayRef<OpOperand*> uses) {
  nn::Builder builder(stored.getLoc(), stored.getDefiningOp()->getNextNode());
  Value wide;
  for (OpOperand* use : uses) {
    auto rounding = dyn_cast<nn::ConvertOp>(use->getOwner());
    if (use->get().getType() == stored.getType() ||
        (rounding && rounding.getType() == stored.getType())) {
      use->set(stored);
      continue;
    }
    if (!wide) wide = convert(builder(stored), typeOf(use->get()).getElementType());
    if (auto sharding = dist::shardingAttrOf(stored)) dist::setSharding(wide, sharding);
    use->set(wide);
  }
}

nn::ParameterOp narrowParameter(nn::ParameterOp parameter) {
  auto storage = dyn_cast_if_present<TypeAttr>(parameter->removeAttr(nn::kStorageAttr));
  if (!storage) return parameter;
  nn::Builder builder(parameter);
  auto narrow = cast<nn::ParameterOp>(builder.clone(*parameter));
  narrow.getResult().setType(parameter.getType().clone(storage.getValue()));
  SmallVector<OpOperand*> uses;
  for (OpOperand& use : llvm::make_early_inc_range(parameter->getUses())) {
    auto assign = dyn_cast<nn::AssignOp>(use.getOwner());
    if (!assign || use.getOperandNumber() != 0) {
      uses.push_back(&use);
      continue;
    }
    nn::Builder at(assign);
    assign.getValueMutable().set(convert(at(assign.getValue()), storage.getValue()));
    use.set(narrow);
  }
  useStored(narrow, uses);
  parameter.erase();
  return narrow;
}

dist::ShardingAttr partOf(nn::ParameterOp parameter) {
  const auto part = parameter->getAttrOfType<dist::ShardingAttr>(dist::kPartAttr);
  return part ? part : dist::shardingAttrOf(parameter);
}

nn::Tensor declareStateFor(nn::Builder& builder, nn::ParameterOp parameter, StringRef suffix) {
  return declare(builder, parameter, suffix, /*isMaster=*/false);
}

nn::Tensor declareMasterOf(nn::Builder& builder, nn::ParameterOp parameter) {
  return declare(builder, parameter, kMasterSuffix, /*isMaster=*/true);
}

}  // namespace meshwright
