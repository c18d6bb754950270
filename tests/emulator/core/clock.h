// Vector clocks: which work is known to end before which.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace meshwright::emulator {

// A chain of work that runs in order: a stream, or one captured stream's share of a graph.
using Lane = int;

// A set of work: the first so many pieces of each lane.
class Clock {
 public:
  uint64_t at(Lane lane) const {
    const auto found = ticks_.find(lane);
    return found == ticks_.end() ? 0 : found->second;
  }
  void raise(Lane lane, uint64_t tick) { ticks_[lane] = std::max(at(lane), tick); }
  void merge(const Clock& other) {
    for (const auto& [lane, tick] : other.ticks_) raise(lane, tick);
  }
  bool covers(const Clock& other) const {
    return std::ranges::all_of(other.ticks_,
                               [&](const auto& entry) { return at(entry.first) >= entry.second; });
  }
  const std::map<Lane, uint64_t>& ticks() const { return ticks_; }

 private:
  std::map<Lane, uint64_t> ticks_;
};

}  // namespace meshwright::emulator
