#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "tests/emulator/ptx/code.h"

namespace meshwright::ptx {

// Module::launch. `text` is the module's, for quoting.
absl::Status runGrid(const Kernel& kernel, const Tables& tables, std::string_view text,
                     std::span<const void* const> parameters, const LaunchOptions& options,
                     GlobalMemory& global);

}  // namespace meshwright::ptx
