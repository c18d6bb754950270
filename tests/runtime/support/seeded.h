// Random numbers that are the same in every run.
#pragma once

#include <random>

namespace meshwright {

inline std::mt19937 seeded(unsigned seed) { return std::mt19937(seed); }

}  // namespace meshwright
