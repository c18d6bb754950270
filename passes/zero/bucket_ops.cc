#include "passes/zero/bucket_ops.h"

#include "dialects/dist/bucket.h"
#include "dialects/nn/precision.h"
#include "passes/locations.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/training/storage.h"

namespace meshwright::zero {
namespace {

using dist::MeshAttr;
using dist::Sharding;

Location explained(Location place, StringRef reason) {
  return withFact(place, kReasonFact, StringAttr::get(place.getContext(), reason));
}

/// The stage that uses the parameter, if it can hold the bucket alike.
MeshAttr meshOfUse(Operation* user, MeshAttr home) {
  if (user->getNumResults() != 1) return home;
  const MeshAttr mesh = dist::shardingAttrOf(user->getResult(0)).getMesh();
  return mesh.getNames() == home.getNames() && mesh.getSizes() == home.getSizes() ? mesh : home;
}

}  // namespace

dist::Axes partialAxesOf(const Term& term, const Sharding& parameter) {
  const Sharding own = dist::shardingOf(term.value);
  if (own.mesh != term.source.mesh || own.reduction != nn::Reduction::Sum) return {};
  dist::Axes axes = own.partial;
  std::erase_if(axes, [&](int axis) { return parameter.splitsOver(axis); });
  return axes;
}

BucketBuilder::Layout BucketBuilder::layoutOn(MeshAttr mesh, const Bucket& bucket,
                                              nn::ParameterOp member) const {
  const Sharding there = onMesh(dist::shardingOf(member), mesh);
  const Group group(choice_, there);
  return {group.whole(there, bucket.length), group.cut(there, bucket.blocks)};
}

nn::ParameterOp BucketBuilder::declare(const Bucket& bucket, ArrayRef<Packed> members,
                                       StringRef label) const {
  nn::ParameterOp first = members[0].parameter;
  const Layout layout = layoutOn(dist::shardingOf(first).mesh, bucket, first);
  auto stored = OpBuilder::atBlockBegin(&body_).create<nn::ParameterOp>(
      first.getLoc(), first.getType().clone(layout.whole.shape), label, Attribute(),
      /*frozen=*/!members[0].gradient);
  dist::setSharding(stored, (isCut_ ? layout.part : layout.whole).attr());
  stored->setAttr(dist::kPartAttr, layout.part.attr());
  if (const Attribute storage = first->getAttr(nn::kStorageAttr)) {
    stored->setAttr(nn::kStorageAttr, storage);
  }
  setStage(stored, layout.part.mesh);
  SmallVector<dist::Member> listed;
  for (auto [member, position] : llvm::zip_equal(members, bucket.positions)) {
    nn::ParameterOp parameter = member.parameter;
    const Sharding own = dist::shardingOf(parameter);
    listed.push_back({parameter->getAttrDictionary(), parameter.getType(), position});
    listed.back().attributes.set(dist::kShardingAttr, Group(choice_, own).translate(own).attr());
  }
  dist::setMembers(stored, listed);
  return stored;
}

/// A stage that shares a parameter gets its part of the bucket, and gathers for itself.
void BucketBuilder::replaceUses(const Bucket& bucket, ArrayRef<Packed> members,
                                nn::ParameterOp stored) const {
  nn::Builder builder(stored.getLoc(), stored->getNextNode());
  Value narrow = stored;
  if (auto storage = stored->getAttrOfType<TypeAttr>(nn::kStorageAttr)) {
    narrow = convert(builder(stored), storage.getValue());
    dist::setSharding(narrow, dist::shardingAttrOf(stored));
  }
  DenseMap<MeshAttr, Value> wholes;
  for (auto [member, position] : llvm::zip_equal(members, bucket.positions)) {
    nn::ParameterOp parameter = member.parameter;
    const Sharding own = dist::shardingOf(parameter);
    llvm::MapVector<MeshAttr, SmallVector<OpOperand*>> uses;
    for (OpOperand& use : parameter->getUses()) {
      uses[isCut_ ? meshOfUse(use.getOwner(), own.mesh) : own.mesh].push_back(&use);
    }
    builder.setLoc(explained(parameter.getLoc(), "ZeRO stage 3 stores the parameter in parts"));
    for (const auto& [mesh, list] : uses) {
      Value& whole = wholes[mesh];
      if (!whole && isCut_) {
        const Layout layout = layoutOn(mesh, bucket, parameter);
        whole = builder.create<dist::ReshardOp>(
            builder.create<dist::ReshardOp>(narrow, layout.part.attr()), layout.whole.attr());
      }
      const Value value = builder.create<dist::UnpackOp>(
          withFact(parameter.getLoc(), kNameFact, parameter.getLabelAttr()),
          typeOf(narrow).clone(own.shape), isCut_ ? whole : narrow, position,
          onMesh(own, mesh).attr());
      useStored(value, list);
    }
  }
  for (const Packed& member : members) member.parameter->erase();
}

Value BucketBuilder::reduceTerms(const Bucket& bucket, ArrayRef<Packed> members,
                                 const Term::Source& source) {
  SmallVector<std::pair<Value, Sharding>> terms;
  Shape positions;
  SetVector<int> partial;
  Operation* last = nullptr;
  for (auto [member, position] : llvm::zip_equal(members, bucket.positions)) {
    const auto* term = std::ranges::find(member.terms, source, &Term::source);
    if (term == member.terms.end()) continue;
    nn::ParameterOp parameter = member.parameter;
    terms.emplace_back(term->value, onMesh(dist::shardingOf(parameter), source.mesh));
    positions.push_back(position);
    partial.insert_range(partialAxesOf(*term, terms.back().second));
    Operation* op = term->value.getDefiningOp();
    if (!last || last->isBeforeInBlock(op)) last = op;
  }
  nn::Builder builder(explained(last->getLoc(), "ZeRO gives each rank a part of the gradients"),
                      last->getNextNode());
  SmallVector<Value> inputs;
  for (auto& [value, sharding] : terms) {
    sharding = sharding.withPartial({partial.begin(), partial.end()}, nn::Reduction::Sum);
    inputs.push_back(builder.create<dist::ReshardOp>(value, sharding.attr()));
  }
  const Sharding& member = terms[0].second;
  const Group group(choice_, member);
  const Sharding whole = group.whole(member, bucket.length);
  const Value packed = builder.create<dist::PackOp>(typeOf(inputs[0]).clone(whole.shape), inputs,
                                                    positions, whole.attr());
  const dist::ShardingAttr part = group.cut(member, bucket.blocks).attr();
  const Value reduced = builder.create<dist::ReshardOp>(packed, part);
  if (source.count == 0) return reduced;
  builder.setInsertionPoint(body_.getTerminator());
  sums_.push_back(builder.create<dist::MicroReduceOp>(
      reduced.getType(), reduced, nn::Reduction::Sum, source.first, source.count));
  dist::setSharding(sums_.back(), part);
  return sums_.back();
}

void BucketBuilder::build(const Bucket& bucket, ArrayRef<Packed> members, StringRef label) {
  nn::ParameterOp stored = declare(bucket, members, label);
  SmallVector<Term::Source> sources;
  for (const Packed& member : members) {
    for (const Term& term : member.terms) {
      if (!llvm::is_contained(sources, term.source)) sources.push_back(term.source);
    }
    if (member.gradient) member.gradient->erase();
  }
  const auto part = stored->getAttrOfType<dist::ShardingAttr>(dist::kPartAttr);
  nn::Builder builder(stored.getLoc(), body_.getTerminator());
  nn::Tensor total;
  for (const Term::Source& source : sources) {
    const nn::Tensor term =
        builder.make<dist::ReshardOp>(reduceTerms(bucket, members, source), part);
    total = total ? total + term : term;
    dist::setSharding(total, part);
  }
  if (total) builder.create<nn::GradientOp>(stored, total.value());
  replaceUses(bucket, members, stored);
}

void BucketBuilder::overlapReductions() {
  const auto reductionOf = [](dist::MicroReduceOp sum) { return sum.getInput().getDefiningOp(); };
  llvm::sort(sums_,
             [&](auto a, auto b) { return reductionOf(a)->isBeforeInBlock(reductionOf(b)); });
  for (auto [sum, next] : llvm::zip(sums_, llvm::drop_begin(sums_, sums_.empty() ? 0 : 1))) {
    sum->moveAfter(reductionOf(next));
  }
}

}  // namespace meshwright::zero
