// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace meshwright {

// `root` is where /proc and /sys are found.

// The cores in the affinity mask, or fewer under a control group's quota. At least 1.
int usableCores(const std::filesystem::path& root = "/");

// Something that allocations count against: the machine, a control group, or a limit of the
// process.
struct MemoryPool {
  std::string where;     // "on this machine"
  std::string identity;  // Equal in all processes that share it. Empty if none can.
  uint64_t available = 0;
};
std::vector<MemoryPool> memoryPools(const std::filesystem::path& root = "/");

// The bytes that could be allocated now, swap included: the least of any pool.
std::optional<uint64_t> availableMemory(const std::filesystem::path& root = "/");

// An error, "SUBJECT needs ...; REMEDY", if some pool lacks that many bytes. A small amount passes
// without a look.
absl::Status checkMemoryFor(std::string_view subject, uint64_t bytes, std::string_view remedy);

}  // namespace meshwright
