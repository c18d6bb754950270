#include "tests/emulator/core/races.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/memory.h"

namespace meshwright::emulator {
namespace {

// Makes the ranges ascending and disjoint.
void normalize(std::vector<Range>& ranges) {
  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<Range> merged;
  for (const Range& range : ranges) {
    if (!merged.empty() && range.begin <= merged.back().end) {
      merged.back().end = std::max(merged.back().end, range.end);
    } else if (range.begin < range.end) {
      merged.push_back(range);
    }
  }
  ranges = std::move(merged);
}

std::optional<Range> firstOverlap(const std::vector<Range>& some,
                                  const std::vector<Range>& others) {
  for (auto a = some.begin(), b = others.begin(); a != some.end() && b != others.end();) {
    const Range shared = {std::max(a->begin, b->begin), std::min(a->end, b->end)};
    if (shared.begin < shared.end) return shared;
    ++(a->end < b->end ? a : b);
  }
  return std::nullopt;
}

void requireApart(const Footprint& writer, const Footprint& other, bool otherWrites) {
  const std::optional<Range> shared =
      firstOverlap(writer.writes, otherWrites ? other.writes : other.reads);
  if (!shared) return;
  violation("race: ", writer.name, " writes, and ", other.name, otherWrites ? " writes" : " reads",
            ", ", describeRange(shared->begin, shared->end - shared->begin),
            "; no event orders the two");
}

}  // namespace

void RaceDetector::add(Footprint footprint, const Clock& predecessors) {
  normalize(footprint.reads);
  normalize(footprint.writes);
  for (const auto& [lane, footprints] : history_) {
    const uint64_t ordered = predecessors.at(lane);
    for (auto other = footprints.rbegin(); other != footprints.rend() && other->tick > ordered;
         ++other) {
      requireApart(footprint, *other, /*otherWrites=*/true);
      requireApart(footprint, *other, /*otherWrites=*/false);
      requireApart(*other, footprint, /*otherWrites=*/false);
    }
  }
  std::deque<Footprint>& footprints = history_[footprint.lane];
  footprints.push_back(std::move(footprint));
}

const Footprint* RaceDetector::findUser(Range range, const Clock& predecessors) const {
  for (const auto& [lane, footprints] : history_) {
    for (const Footprint& other : footprints) {
      if (other.tick <= predecessors.at(lane)) continue;
      if (firstOverlap({range}, other.reads) || firstOverlap({range}, other.writes)) return &other;
    }
  }
  return nullptr;
}

void RaceDetector::forget(const Clock& settled) {
  for (auto& [lane, footprints] : history_) {
    while (!footprints.empty() && footprints.front().tick <= settled.at(lane)) {
      footprints.pop_front();
    }
  }
  std::erase_if(history_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace meshwright::emulator
