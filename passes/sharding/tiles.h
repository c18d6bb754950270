// Which indices of a tensor each rank holds.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

/// Consecutive indices.
struct Run {
  int64_t begin = 0;
  int64_t length = 0;

  int64_t end() const { return begin + length; }
  auto operator<=>(const Run&) const = default;
};
using Runs = SmallVector<Run, 1>;

/// Lengthens the last run if it can. An empty run is left out.
void appendRun(Runs& runs, Run run);
int64_t lengthOf(ArrayRef<Run> runs);

/// A sharding's tiles. A tile is one block of each dimension, and one addend of a partial value.
struct Tiling {
  /// Replicas along `apart` count as different tiles too.
  explicit Tiling(const dist::Sharding& sharding, const dist::Axes& apart = {});

  /// The block of each dimension that a rank has, and lastly its addend.
  Shape blocksAt(ArrayRef<int64_t> coordinates) const;
  /// Below `tileCount()`.
  int64_t tileOf(ArrayRef<int64_t> blocks) const;
  int64_t tileCount() const;

  Shape mesh;
  SmallVector<dist::Factor> digits;  // The axes that choose each block, and how many there are.
  std::vector<std::vector<Runs>>
      runs;  // By dimension and block, in the order of the local indices.
};

}  // namespace meshwright
