// Remembers what was worked out for some shardings. Keys are plain numbers, because a memo outlives
// the MLIR contexts that it serves.
#pragma once

#include <map>

#include "dialects/dist/sharding.h"

namespace meshwright {

using MemoKey = std::vector<int64_t>;

/// Appends the length too, so that different lists of lists give different numbers.
template <typename List>
void appendList(const List& list, std::vector<int64_t>& numbers) {
  numbers.push_back(std::ssize(list));
  numbers.insert(numbers.end(), list.begin(), list.end());
}

inline void appendSharding(const dist::Sharding& sharding, MemoKey& key) {
  appendList(sharding.mesh.getSizes(), key);
  appendList(sharding.mesh.getRanks(), key);
  appendList(sharding.shape, key);
  for (const dist::DimLayout& layout : sharding.dims) {
    key.push_back(std::ssize(layout));
    for (const dist::Factor& factor : layout) {
      key.push_back(factor.size);
      appendList(factor.axes, key);
      appendList(factor.blocks, key);
    }
  }
  appendList(sharding.partial, key);
  key.push_back(static_cast<int64_t>(sharding.reduction));
}

inline MemoKey keyOf(const dist::Sharding& from, const dist::Sharding& to) {
  MemoKey key{from.mesh == to.mesh ? 1 : 0};  // Meshes may differ in their names alone.
  appendSharding(from, key);
  appendSharding(to, key);
  return key;
}

/// Starts afresh when it holds `limit` entries.
template <typename Result>
class Memo {
 public:
  explicit Memo(size_t limit) : limit_(limit) {}

  /// The reference lasts until the next call.
  const Result& get(MemoKey key, function_ref<Result()> compute) {
    if (const auto known = entries_.find(key); known != entries_.end()) return known->second;
    if (entries_.size() == limit_) entries_.clear();
    return entries_.emplace(std::move(key), compute()).first->second;
  }

 private:
  size_t limit_;
  std::map<MemoKey, Result> entries_;
};

}  // namespace meshwright
