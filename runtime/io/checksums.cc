#include "runtime/io/checksums.h"

#include <algorithm>

#include "absl/crc/crc32c.h"
#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"

namespace meshwright {

uint32_t checksum(std::string_view bytes, uint32_t before) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t(before), bytes));
}

void BlockSummer::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const uint64_t used = bytes_ % kChecksumBlockBytes;
    if (used == 0) checksums_.push_back(0);
    const size_t count = std::min<uint64_t>(bytes.size(), kChecksumBlockBytes - used);
    checksums_.back() = checksum(asText(bytes.first(count)), checksums_.back());
    bytes_ += count;
    bytes = bytes.subspan(count);
  }
}

CheckedBytes::CheckedBytes(std::span<const std::byte> bytes, uint64_t blockBytes,
                           std::vector<uint32_t> checksums, absl::Status damage)
    : bytes_(bytes),
      blockBytes_(blockBytes),
      checksums_(std::move(checksums)),
      damage_(std::move(damage)),
      hasPassed_(checksums_.size()) {}

absl::Status CheckedBytes::verify(std::span<const std::byte> wanted) const {
  if (wanted.empty()) return absl::OkStatus();
  const uint64_t begin = wanted.data() - bytes_.data();
  PageTrail trail;
  for (uint64_t block = begin / blockBytes_; block * blockBytes_ < begin + wanted.size(); ++block) {
    if (hasPassed_[block]) continue;
    const std::span<const std::byte> rest = bytes_.subspan(block * blockBytes_);
    uint32_t found = 0;
    trail.inChunks(
        rest.first(std::min<uint64_t>(rest.size(), blockBytes_)),
        [&](std::span<const std::byte> chunk) { found = checksum(asText(chunk), found); });
    if (found != checksums_[block]) return damage_;
    hasPassed_[block] = true;
  }
  return absl::OkStatus();
}

}  // namespace meshwright
