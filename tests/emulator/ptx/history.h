// Who has read and written each byte, from which races follow.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace meshwright::ptx {

// Names a thread during one phase, which is a block's run from one barrier to the next. Later
// phases have higher stamps, and 0 is nobody.
using Stamp = uint32_t;

struct Clock {
  // Stands for several threads of this phase.
  Stamp several() const { return phaseStart; }
  Stamp of(uint32_t thread) const { return phaseStart + 1 + thread; }
  bool isOfEarlierBlock(Stamp stamp) const { return stamp != 0 && stamp < blockStart; }
  // Whether nothing orders the access of `earlier` before that of `now`.
  bool races(Stamp earlier, Stamp now) const {
    return earlier != now && (earlier >= phaseStart || isOfEarlierBlock(earlier));
  }
  // A stamp that races with all that either of the two races with.
  Stamp merge(Stamp earlier, Stamp now) const {
    if (!races(earlier, now)) return now;
    return isOfEarlierBlock(earlier) ? earlier : several();
  }

  Stamp blockStart = 0;
  Stamp phaseStart = 0;
};

// It keeps a cell for each word, until an access to part of a word calls for one for each byte.
class History {
 public:
  struct Cell {
    Stamp writer = 0;
    Stamp reader = 0;
  };

  void reset(size_t bytes) {
    shift_ = 2;
    cells_.assign((bytes + 3) / 4, Cell());
  }

  // Of an access that is aligned to its size.
  std::span<Cell> cells(size_t offset, size_t bytes) {
    if (bytes < 4 && shift_) split();
    return {&cells_[offset >> shift_], bytes >> shift_};
  }

  std::span<const Cell> all() const { return cells_; }
  size_t cellBytes() const { return size_t{1} << shift_; }

 private:
  void split() {
    cells_.resize(4 * cells_.size());
    for (size_t i = cells_.size(); i-- > 0;) cells_[i] = cells_[i / 4];
    shift_ = 0;
  }

  std::vector<Cell> cells_;
  int shift_ = 2;
};

}  // namespace meshwright::ptx
