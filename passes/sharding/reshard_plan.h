// The steps that lead from one sharding of a tensor to any other, on any mesh.
#pragma once

#include "dialects/dist/step.h"

namespace meshwright {

/// The sharding after each step; the last is `to`. No tile on the way is larger than both ends'.
SmallVector<dist::Sharding> planReshard(const dist::Sharding& from, const dist::Sharding& to);

/// How many elements the busiest rank of each step sends or receives, summed along that plan.
int64_t reshardCost(const dist::Sharding& from, const dist::Sharding& to);

}  // namespace meshwright
