// Reads ZIP archives whose members are stored or deflated, ZIP64 included.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace meshwright {

struct ZipMember {
  std::string name;
  std::span<const std::byte> contents;  // As they lie in the archive.
  bool deflated = false;
  uint64_t size = 0;  // Once inflated.
  uint32_t crc = 0;
};

absl::StatusOr<std::vector<ZipMember>> listZipMembers(std::span<const std::byte> archive);

// Reads all of a member that is not deflated.
absl::Status verifyStoredMember(const ZipMember& member);

// Fills `destination` from the member's start. If that takes all of it, verifies the checksum.
absl::Status inflateZipMember(const ZipMember& member, std::span<std::byte> destination);

}  // namespace meshwright
