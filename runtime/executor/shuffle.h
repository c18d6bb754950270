// The order of shuffled data. It has no state, so any rank finds any step's rows by itself.
#pragma once

#include <cstdint>

namespace meshwright {

// Which of `count` entries comes at `position` of an epoch. Each epoch has its own permutation.
int64_t shuffledEntry(int64_t seed, uint64_t epoch, int64_t count, int64_t position);

}  // namespace meshwright
