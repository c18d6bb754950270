// Finds work that shares memory with no order between it, whichever happened to run first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "tests/emulator/core/clock.h"

namespace meshwright::emulator {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;
};

// What one piece of work has read and written.
struct Footprint {
  std::string name;
  Lane lane = 0;
  uint64_t tick = 0;
  std::vector<Range> reads;
  std::vector<Range> writes;
};

class RaceDetector {
 public:
  // Ends the process if the work conflicts with any earlier work that is not in `predecessors`.
  void add(Footprint footprint, const Clock& predecessors);
  // Earlier work outside `predecessors` that touched the range, if any.
  const Footprint* findUser(Range range, const Clock& predecessors) const;
  // Drops work that every later piece will have among its predecessors.
  void forget(const Clock& settled);

 private:
  std::map<Lane, std::deque<Footprint>> history_;
};

}  // namespace meshwright::emulator
