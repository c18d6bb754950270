// How large a file or a program may be. docs/limits.md states each of these.
#pragma once

#include <chrono>
#include <cstdint>

namespace meshwright {

// Tensors, in any file.
inline constexpr int kMostTensors = 1 << 20;
inline constexpr int kMostDimensions = 64;
inline constexpr uint64_t kMostTensorBytes = uint64_t{1} << 48;

// Files.
inline constexpr uint64_t kMostUnmappedBytes = uint64_t{4} << 30;  // A pipe's, or a text's.
inline constexpr std::chrono::seconds kLongestWaitForWriter(5);    // Of a named pipe.
inline constexpr uint64_t kMostSafetensorsHeaderBytes = 100'000'000;
inline constexpr uint64_t kMostNpyHeaderBytes = 1 << 20;
inline constexpr int kMostJsonDepth = 64;
// Compressed data may unpack to the greater of these two.
inline constexpr uint64_t kMostUnpackedBytes = uint64_t{4} << 30;
inline constexpr uint64_t kMostUnpackedRatio = 100;

// Programs.
inline constexpr uint64_t kMostProgramMessageBytes = INT32_MAX;
inline constexpr int kMostRanks = 1 << 16;
inline constexpr int kMostMeshAxes = 64;
inline constexpr int64_t kMostMeshPlaces = 1 << 22;  // The ranks of all meshes together.
inline constexpr int64_t kMostRangesPerDimension = 1 << 22;
inline constexpr uint64_t kMostArenaBytes = uint64_t{1} << 48;
inline constexpr int kMostOperands = 1 << 16;
inline constexpr int64_t kMostCallsPerStep = 1 << 24;         // Of one rank.
inline constexpr int64_t kMostInstructionsPerStep = 1 << 26;  // Of one rank.
inline constexpr int64_t kMostTransfersPerStep = 1 << 26;     // Of one rank of each class.
inline constexpr int64_t kMostValidationChecks = int64_t{1} << 35;

}  // namespace meshwright
