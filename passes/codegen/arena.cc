#include "passes/codegen/arena.h"

#include <iterator>

namespace meshwright {

int64_t Arena::allocate(int64_t bytes) {
  bytes = aligned(bytes);
  if (bytes == 0) return 0;
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end()) {
    const bool endsInGap =
        !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
    best = endsInGap ? std::prev(gaps_.end()) : gaps_.emplace(size_, 0).first;
    best->second = bytes;
    size_ = best->first + bytes;
  }
  const auto [offset, available] = *best;
  gaps_.erase(best);
  if (available > bytes) gaps_.emplace(offset + bytes, available - bytes);
  return offset;
}

void Arena::release(int64_t offset, int64_t bytes) {
  if (bytes == 0) return;
  const auto gap = gaps_.emplace(offset, aligned(bytes)).first;
  const auto joinNext = [&](auto first) {
    const auto second = std::next(first);
    if (second == gaps_.end() || first->first + first->second != second->first) return;
    first->second += second->second;
    gaps_.erase(second);
  };
  joinNext(gap);
  if (gap != gaps_.begin()) joinNext(std::prev(gap));
}

}  // namespace meshwright
