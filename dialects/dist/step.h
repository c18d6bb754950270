// The changes of sharding that one collective, or one local op, can make.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright::dist {

struct Step {
  enum class Kind : uint8_t {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    LocalSlice,
    MakePartial,
  };
  static constexpr int64_t kNoDim = -1;

  Kind kind;
  Axes axes;
  int64_t gatheredDim = kNoDim;  // Loses its split over `axes`.
  int64_t splitDim = kNoDim;     // Gains one. With new block lengths, a dimension is both.

  /// Nothing if no single step leads from one to the other.
  static std::optional<Step> between(const Sharding& from, const Sharding& to);
};

}  // namespace meshwright::dist
