#include "passes/zero/buckets.h"

#include <map>

namespace meshwright::zero {
namespace {

constexpr double kMib = 1 << 20;
/// By default a pool has this many buckets, so that few of its bytes are whole at any time.
constexpr int64_t kBucketsInPool = 32;
constexpr double kLargestDefaultMib = 32;
constexpr double kPaddedBucketsMib = 256;
constexpr int64_t kPaddingBytes = 256;

/// In elements. Kernels need the first. With the second, a gradient is written right into its
/// bucket.
constexpr int64_t kAlignment = 8;
constexpr int64_t kWideAlignment = 64;
constexpr int64_t kLeastWidelyAligned = 4096;

int64_t roundUp(int64_t number, int64_t multiple) {
  return llvm::divideCeilSigned(number, multiple) * multiple;
}

/// Each goes to the rank of its group that has the least so far.
Shape dealToOwners(ArrayRef<Item> items, bool largestFirst) {
  auto order = llvm::to_vector(llvm::seq(items.size()));
  if (largestFirst) {
    llvm::stable_sort(order,
                      [&](size_t a, size_t b) { return items[a].elements > items[b].elements; });
  }
  std::map<int, Shape> loads;
  Shape owners(items.size());
  for (const size_t index : order) {
    Shape& load = loads.try_emplace(items[index].pool, items[index].ranks).first->second;
    owners[index] = llvm::min_element(load) - load.begin();
    load[owners[index]] += items[index].elements;
  }
  return owners;
}

/// A bucket takes items of its kind until it has reached its size.
std::vector<Bucket> gather(ArrayRef<Item> items, const plan::Zero& options) {
  std::map<int, int64_t> poolBytes;
  for (const Item& item : items) poolBytes[item.pool] += item.elements * item.width;
  const auto limitFor = [&](const Item& item) -> double {
    if (options.partition() == "padded") return 0;
    if (options.has_bucket_mib()) return options.bucket_mib() * kMib;
    if (options.partition() == "buckets") return kPaddedBucketsMib * kMib;
    return std::min(kLargestDefaultMib * kMib,
                    static_cast<double>(poolBytes[item.pool]) / kBucketsInPool);
  };
  auto order = llvm::to_vector(llvm::seq(items.size()));
  if (options.partition() != "buckets") {
    llvm::stable_sort(order,
                      [&](size_t a, size_t b) { return items[a].firstUse < items[b].firstUse; });
  }
  std::vector<Bucket> buckets;
  std::map<int, std::pair<size_t, int64_t>> open;  // By kind: a bucket, and its bytes.
  for (const size_t index : order) {
    const Item& item = items[index];
    const auto [entry, isNew] = open.try_emplace(item.kind, buckets.size(), 0);
    if (isNew) buckets.emplace_back();
    auto& [bucket, bytes] = entry->second;
    buckets[bucket].items.push_back(index);
    bytes += item.elements * item.width;
    if (static_cast<double>(bytes) >= limitFor(item)) open.erase(entry);
  }
  return buckets;
}

int64_t alignmentOf(const Item& item) {
  return item.elements >= kLeastWidelyAligned ? kWideAlignment : kAlignment;
}

void append(Bucket& bucket, const Item& item, int64_t alignment) {
  bucket.positions.push_back(roundUp(bucket.length, alignment));
  bucket.length = bucket.positions.back() + item.elements;
}

void layOutByOwner(Bucket& bucket, ArrayRef<Item> items, ArrayRef<int64_t> owners) {
  llvm::stable_sort(bucket.items, [&](size_t a, size_t b) { return owners[a] < owners[b]; });
  bucket.blocks.assign(items[bucket.items[0]].ranks, 0);
  for (const size_t index : bucket.items) {
    const int64_t before = bucket.length;
    append(bucket, items[index], alignmentOf(items[index]));
    bucket.blocks[owners[index]] += bucket.length - before;
  }
}

void layOutEvenly(Bucket& bucket, ArrayRef<Item> items, StringRef partition) {
  const Item& first = items[bucket.items[0]];
  const int64_t line = kPaddingBytes / first.width;
  const int64_t padding = partition == "buckets" ? line * first.ranks : line;
  const bool isPadded = partition != "even";
  for (const size_t index : bucket.items) {
    append(bucket, items[index], isPadded ? padding : alignmentOf(items[index]));
  }
  bucket.length = roundUp(roundUp(bucket.length, isPadded ? padding : 1), first.ranks);
  bucket.blocks.assign(first.ranks, bucket.length / first.ranks);
}

}  // namespace

std::vector<Bucket> formBuckets(ArrayRef<Item> items, const plan::Zero& options) {
  const StringRef partition = options.partition();
  const bool isDealt = partition == "by-size" || partition == "in-order";
  const Shape owners = isDealt ? dealToOwners(items, partition == "by-size") : Shape();
  std::vector<Bucket> buckets = gather(items, options);
  for (Bucket& bucket : buckets) {
    isDealt ? layOutByOwner(bucket, items, owners) : layOutEvenly(bucket, items, partition);
  }
  return buckets;
}

}  // namespace meshwright::zero
