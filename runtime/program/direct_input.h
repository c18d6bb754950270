// Which inputs a CPU rank reads where they lie in the data. The simulator needs to know too.
#pragma once

#include <cstddef>

namespace meshwright {

// A shorter run of elements is copied, which also aligns it.
inline constexpr size_t kLeastDirectBytes = 256 << 10;
// Each run's readers are looked for among all of a step's instructions.
inline constexpr size_t kMostDirectRuns = 256;

}  // namespace meshwright
