// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace meshwright {

// `root` is where /proc and /sys are found.

// The cores in the affinity mask, or fewer under a control group's quota. At least 1.
int usableCores(const std::filesystem::path& root = "/");

// The bytes that could be allocated now, swap included, within a control group's limit.
std::optional<uint64_t> availableMemory(const std::filesystem::path& root = "/");

}  // namespace meshwright
