// CRC-32C checksums of blocks, so that a reader verifies only what it reads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace meshwright {

inline constexpr uint64_t kChecksumBlockBytes = uint64_t{1} << 18;

uint32_t checksum(std::string_view bytes, uint32_t before = 0);

inline uint64_t blockCount(uint64_t bytes, uint64_t blockBytes) {
  return (bytes / blockBytes) + (bytes % blockBytes == 0 ? 0 : 1);
}

// The checksums of a stream of bytes, in blocks of kChecksumBlockBytes. The last may be short.
class BlockSummer {
 public:
  void add(std::span<const std::byte> bytes);
  const std::vector<uint32_t>& checksums() const { return checksums_; }

 private:
  std::vector<uint32_t> checksums_;
  uint64_t bytes_ = 0;
};

// Stored bytes and the checksums that they should have. Any thread may use it, and a block that
// has passed is not read again.
class CheckedBytes {
 public:
  // There is a checksum for each block. `damage` is what verify() says of one that fails.
  CheckedBytes(std::span<const std::byte> bytes, uint64_t blockBytes,
               std::vector<uint32_t> checksums, absl::Status damage);

  // Verifies the blocks that `wanted`, a part of the bytes, touches.
  absl::Status verify(std::span<const std::byte> wanted) const;
  absl::Status verifyAll() const { return verify(bytes_); }

 private:
  const std::span<const std::byte> bytes_;
  const uint64_t blockBytes_;
  const std::vector<uint32_t> checksums_;
  const absl::Status damage_;
  mutable std::vector<std::atomic<bool>> hasPassed_;
};

}  // namespace meshwright
