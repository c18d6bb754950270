// Knows which memory is a read-only view of a file.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace meshwright {

// If the file is cut short or its disk fails, reading the mapping ends the process with a message
// and the status 1, where SIGBUS would say nothing.
void addFileMapping(std::span<const std::byte> mapping, std::string_view path);
void removeFileMapping(std::span<const std::byte> mapping);

// If a mapping holds `address`, calls `use` with it. It is not removed meanwhile.
void withFileMappingAt(const std::byte* address,
                       absl::FunctionRef<void(std::span<const std::byte>)> use);

}  // namespace meshwright
