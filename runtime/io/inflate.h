// Unpacks DEFLATE streams of any length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"

namespace meshwright {

enum class Deflation : uint8_t { kRaw, kZlib };

// What of a stream has filled a buffer.
enum class Inflated : uint8_t { kAll, kStart, kDamagedOrTooShort };

// Whether any stream of that length unpacks to so many bytes.
inline bool canInflateTo(uint64_t streamBytes, uint64_t bytes) {
  constexpr uint64_t kBestRatio = 1032;
  return bytes / kBestRatio <= streamBytes;
}

absl::StatusOr<Inflated> inflateInto(std::span<const std::byte> stream, Deflation kind,
                                     std::span<std::byte> destination);

}  // namespace meshwright
