// Checks a program before anything relies on it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

inline constexpr int kMostRanks = 1 << 16;
inline constexpr int kMostDimensions = 64;
inline constexpr uint64_t kMostArenaBytes = uint64_t{1} << 48;
inline constexpr int64_t kMostInstructionsPerStep = int64_t{1} << 26;  // Of one rank.

// After it, every index and size in the program can be used unchecked, every operand lies in its
// arena, and no rank can wait for ever. What the kernels' machine code does is taken on trust.
absl::Status validateProgram(const program::Program& program);

}  // namespace meshwright
