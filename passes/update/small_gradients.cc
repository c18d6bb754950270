#include "passes/update/small_gradients.h"

#include <map>

#include "passes/locations.h"
#include "passes/zero/group.h"

namespace meshwright::update {
namespace {

using dist::Sharding;

/// A bucket waits for its last member, and one that is this large gains nothing from more.
constexpr int64_t kBucketElements = 1 << 20;
/// Fewer do not repay the copies into a bucket.
constexpr size_t kLeastMembers = 4;
/// In elements. Kernels need the first. At the second, a gradient is written right into its bucket.
constexpr int64_t kAlignment = 8;
constexpr int64_t kWideAlignment = 64;

int64_t blockOf(nn::GradientOp op) {
  return dist::shardingOf(op.getValue()).largestLocalElements();
}

/// The `early` members come before the last one's value.
void buildBucket(SmallVector<nn::GradientOp> members, const DenseSet<Operation*>& early) {
  if (members.size() < kLeastMembers) return;
  Operation* last = members.back().getValue().getDefiningOp();
  std::ranges::stable_partition(members,
                                [](auto each) { return blockOf(each) % kWideAlignment == 0; });
  SmallVector<Value> values;
  Shape positions;
  int64_t length = 0;
  for (nn::GradientOp member : members) {
    values.push_back(member.getValue());
    positions.push_back(llvm::divideCeilSigned(length, kAlignment) * kAlignment);
    length = positions.back() + blockOf(member);
  }
  const auto reason = StringAttr::get(last->getContext(), "small gradients are reduced together");
  nn::Builder builder(withFact(members[0].getLoc(), kReasonFact, reason), last->getNextNode());
  const Sharding first = dist::shardingOf(values[0]);
  const Sharding whole = zero::Group({}, first).whole(first, length);
  const Value packed = builder.create<dist::PackOp>(typeOf(values[0]).clone(whole.shape), values,
                                                    positions, whole.attr());
  const Value reduced = builder.create<dist::ReshardOp>(packed, whole.reduced().attr());
  for (auto [member, value, position] : llvm::zip_equal(members, values, positions)) {
    if (early.contains(member)) member->moveAfter(reduced.getDefiningOp());
    member.getValueMutable().set(OpBuilder(member).create<dist::UnpackOp>(
        member.getLoc(), value.getType(), reduced, position,
        dist::shardingOf(value).reduced().attr()));
  }
}

}  // namespace

void reduceTogether(ArrayRef<nn::GradientOp> gradients) {
  auto ordered = llvm::to_vector(gradients);
  llvm::sort(ordered, [](nn::GradientOp a, nn::GradientOp b) {
    return a.getValue().getDefiningOp()->isBeforeInBlock(b.getValue().getDefiningOp());
  });
  // The position in `buckets` of the one that is being filled, and its elements.
  using Kind = std::tuple<const void*, const void*, dist::Axes, dist::Axes>;
  std::map<Kind, std::pair<size_t, int64_t>> open;
  std::vector<SmallVector<nn::GradientOp>> buckets;
  for (nn::GradientOp gradient : ordered) {
    const Sharding sharding = dist::shardingOf(gradient.getValue());
    const Kind kind{sharding.mesh.getAsOpaquePointer(),
                    typeOf(gradient.getValue()).getElementType().getAsOpaquePointer(),
                    sharding.partial, sharding.splitAxes()};
    const auto [entry, isNew] = open.try_emplace(kind, buckets.size(), 0);
    if (isNew) buckets.emplace_back();
    auto& [bucket, elements] = entry->second;
    buckets[bucket].push_back(gradient);
    elements += blockOf(gradient);
    if (elements >= kBucketElements) open.erase(entry);
  }
  // Asked before anything moves, since the block is numbered anew after each move.
  DenseSet<Operation*> early;
  for (SmallVector<nn::GradientOp>& members : buckets) {
    Operation* last = members.back().getValue().getDefiningOp();
    for (nn::GradientOp member : members) {
      if (member->isBeforeInBlock(last)) early.insert(member);
    }
  }
  for (SmallVector<nn::GradientOp>& members : buckets) buildBucket(std::move(members), early);
}

}  // namespace meshwright::update
