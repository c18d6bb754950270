// The steps that lead from one sharding of a tensor to another on the same mesh.
#pragma once

#include "dialects/dist/step.h"

namespace meshwright {

/// The sharding after each step; the last is `to`.
SmallVector<dist::Sharding> planReshard(const dist::Sharding& from, const dist::Sharding& to);

/// About how many elements a rank sends along that plan.
int64_t reshardCost(const dist::Sharding& from, const dist::Sharding& to);

}  // namespace meshwright
