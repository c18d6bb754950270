// ZeRO: puts the parameters into buckets, of whose gradients and optimizer state each rank of a
// group has a part. To the optimizer, a bucket is a parameter like any other.
#include <map>

#include "dialects/nn/precision.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/training/history.h"
#include "passes/zero/bucket_ops.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

using zero::Packed;
using Key = std::vector<int64_t>;

Type storageOf(nn::ParameterOp parameter) {
  auto storage = parameter->getAttrOfType<TypeAttr>(nn::kStorageAttr);
  return storage ? storage.getValue() : parameter.getType().getElementType();
}

class Candidates {
 public:
  Candidates(Block& body, const plan::Zero& options, const zero::GroupChoice& choice)
      : options_(options), choice_(choice), terms_(body, options.stage() >= 2) {
    for (Operation& op : body) positions_.try_emplace(&op, positions_.size());
    for (nn::ParameterOp parameter : body.getOps<nn::ParameterOp>()) consider(parameter);
  }

  ArrayRef<zero::Item> items() const { return items_; }
  const Packed& at(size_t index) const { return packed_[index]; }

 private:
  void consider(nn::ParameterOp parameter) {
    const dist::Sharding sharding = dist::shardingOf(parameter);
    const zero::Group group(choice_, sharding);
    zero::Item item{sharding.largestLocalElements(), byteWidthOf(storageOf(parameter)),
                    group.size()};
    item.firstUse = positions_.size();
    Packed packed{parameter};
    for (OpOperand& use : parameter->getUses()) {
      Operation* user = use.getOwner();
      if (isa<nn::AssignOp>(user) && use.getOperandNumber() == 0) return;
      if (isa<nn::GradientOp>(user) && use.getOperandNumber() == 0) {
        packed.gradient = cast<nn::GradientOp>(user);
      }
      item.firstUse = std::min(item.firstUse, firstRealUse(user));
    }
    if (item.ranks == 1 || item.elements <= options_.keep_whole() ||
        (!packed.gradient && !parameter->hasAttr(kKeepsStateAttr) && options_.stage() < 3)) {
      return;
    }
    if (packed.gradient) packed.terms = terms_.of(packed.gradient.getValue(), sharding.mesh);
    item.pool = numberOf(pools_, {numberOf(group.mesh()), item.ranks});
    item.kind = numberOf(kinds_, kindOf(packed, item.pool));
    items_.push_back(item);
    packed_.push_back(std::move(packed));
  }

  /// Conversions and views of a parameter may stand far ahead of what needs them.
  int64_t firstRealUse(Operation* user) const {
    if (!isa<nn::View, nn::ConvertOp>(user)) return positions_.at(user);
    int64_t first = positions_.size();
    for (Operation* next : user->getUsers()) first = std::min(first, firstRealUse(next));
    return first;
  }

  Key kindOf(const Packed& packed, int pool) {
    nn::ParameterOp parameter = packed.parameter;
    const dist::Sharding sharding = dist::shardingOf(parameter);
    Key kind{pool, numberOf(TypeAttr::get(parameter.getType().getElementType())),
             numberOf(TypeAttr::get(storageOf(parameter))), packed.gradient ? 1 : 0};
    const bool countsAlone = packed.gradient && parameter->hasAttr(kOwnStepsAttr);
    kind.push_back(countsAlone ? positions_.at(parameter) : -1);
    kind.push_back(!packed.gradient && parameter->hasAttr(kKeepsStateAttr) ? 1 : 0);
    llvm::append_range(kind, sharding.splitAxes());
    // Those buckets follow from the declarations alone. Others keep to one task, so that no
    // gradient waits for another's.
    if (options_.partition() == "buckets") return kind;
    for (const zero::Term& term : packed.terms) {
      kind.insert(kind.end(), {-1, numberOf(term.source.mesh), term.source.first, term.source.count,
                               term.source.sweeps, term.crossings});
      llvm::append_range(kind, zero::partialAxesOf(term, sharding));
    }
    return kind;
  }

  int64_t numberOf(Attribute attribute) {
    return numbers_.try_emplace(attribute, numbers_.size()).first->second;
  }
  static int numberOf(std::map<Key, int>& known, const Key& key) {
    return known.try_emplace(key, known.size()).first->second;
  }

  const plan::Zero& options_;
  const zero::GroupChoice& choice_;
  zero::GradientTerms terms_;
  DenseMap<Operation*, int64_t> positions_;
  DenseMap<Attribute, int64_t> numbers_;
  std::map<Key, int> pools_;
  std::map<Key, int> kinds_;
  std::vector<zero::Item> items_;
  std::vector<Packed> packed_;
};

/// No label of the model begins with it.
std::string unusedPrefix(Block& body) {
  std::string prefix = "bucket.";
  const auto isTaken = [&](nn::Source source) { return source.getLabel().starts_with(prefix); };
  while (llvm::any_of(body.getOps<nn::Source>(), isTaken)) prefix.insert(0, "_");
  return prefix;
}

}  // namespace

LogicalResult packState(ModuleOp module) {
  Block* body = modelBody(module);
  FailureOr<plan::Zero> options = zeroOf(module);
  if (!body || failed(options)) return failure();
  if (options->stage() == 0) return success();
  if (failed(verifyPropagated(*body))) return failure();
  const FailureOr<zero::GroupChoice> choice = zero::GroupChoice::of(module, *options);
  if (failed(choice)) return failure();
  if (!options->has_axis() && !choice->axes.empty()) {
    const auto names =
        llvm::map_to_vector(choice->axes, [](StringAttr name) { return name.str(); });
    options->set_axis(llvm::join(names, "*"));
    setZero(module, *options);
  }

  // A gradient that is a parameter itself would not outlast that parameter's packing.
  for (nn::GradientOp op : body->getOps<nn::GradientOp>()) {
    if (!op.getValue().getDefiningOp<nn::ParameterOp>()) continue;
    op.getValueMutable().set(OpBuilder(op).create<dist::ReshardOp>(
        op.getLoc(), op.getValue(), dist::shardingAttrOf(op.getValue())));
  }
  const Candidates candidates(*body, *options, *choice);
  const std::string prefix = unusedPrefix(*body);
  zero::BucketBuilder builder(*body, *choice, /*isCut=*/options->stage() == 3);
  for (auto [number, bucket] : llvm::enumerate(zero::formBuckets(candidates.items(), *options))) {
    const auto members =
        llvm::map_to_vector(bucket.items, [&](size_t index) { return candidates.at(index); });
    builder.build(bucket, members, prefix + std::to_string(number));
  }
  builder.overlapReductions();
  eraseDeadOps(*body);
  return success();
}

}  // namespace meshwright
