#include "passes/codegen/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "passes/codegen/arena.h"

namespace meshwright {
namespace {

/// Gaps of this share are not worth a search, whose time is quadratic in the blocks.
constexpr double kTolerableWaste = 0.02;
constexpr size_t kMostSearchedBlocks = 1 << 15;

struct Span {
  int64_t bytes = 0;
  int64_t mostInUse = 0;
};

/// As an allocator would. What was just freed, and so is in the cache, tends to be used next.
Span packInOrder(std::span<Lifetime> blocks, int64_t alignment) {
  Arena arena(alignment);
  std::multimap<int64_t, const Lifetime*> live;
  int64_t inUse = 0;
  int64_t most = 0;
  for (Lifetime& block : blocks) {
    for (; !live.empty() && live.begin()->first < block.first; live.erase(live.begin())) {
      arena.release(live.begin()->second->offset, live.begin()->second->bytes);
      inUse -= live.begin()->second->bytes;
    }
    block.offset = arena.allocate(block.bytes);
    live.emplace(block.last, &block);
    most = std::max(most, inUse += block.bytes);
  }
  return {arena.size(), most};
}

/// Each goes to the lowest place that is free for all its life.
int64_t packLargestFirst(std::span<Lifetime> blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t index) { return blocks[index].bytes; });
  std::vector<Lifetime> placed;  // By offset.
  int64_t size = 0;
  for (const size_t index : order) {
    Lifetime& block = blocks[index];
    block.offset = 0;
    for (const Lifetime& other : placed) {
      if (other.last < block.first || block.last < other.first) continue;
      if (other.offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Lifetime::offset), block);
    size = std::max(size, block.offset + block.bytes);
  }
  return size;
}

}  // namespace

int64_t packLifetimes(std::span<Lifetime> blocks, int64_t alignment) {
  for (Lifetime& block : blocks)
    block.bytes = (block.bytes + alignment - 1) / alignment * alignment;
  const Span plain = packInOrder(blocks, alignment);
  const auto waste = static_cast<double>(plain.bytes - plain.mostInUse);
  if (waste <= kTolerableWaste * static_cast<double>(plain.bytes) ||
      blocks.size() > kMostSearchedBlocks) {
    return plain.bytes;
  }
  std::vector<Lifetime> other(blocks.begin(), blocks.end());
  const int64_t size = packLargestFirst(other);
  if (size >= plain.bytes) return plain.bytes;
  std::ranges::copy(other, blocks.begin());
  return size;
}

}  // namespace meshwright
