// Keys and random numbers on the host. Kernels compute the same numbers; see docs/formats.md.
#pragma once

#include <cstdint>
#include <string_view>

namespace meshwright {

// The state that counts the training steps of a program that draws numbers.
inline constexpr std::string_view kRandomStepName = "random.step";

// Threefry-2x32 with 20 rounds. The low half of each value is its first word.
uint64_t threefry(uint64_t key, uint64_t counter);

// A stream's key in step 0. Each step adds 1, and initial values are drawn as if in step -1.
uint64_t streamKey(int64_t seed, std::string_view stream);

// The numbers that 64 random bits stand for: one in [0, 1), and a standard normal one.
double uniformNumber(uint64_t bits);
double normalNumber(uint64_t bits);

}  // namespace meshwright
