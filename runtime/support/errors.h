// Builds the messages that users read.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace meshwright {

template <typename... Parts>
absl::Status invalidInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status` with `prefix` before its message.
absl::Status withPrefix(const absl::Status& status, std::string_view prefix);

// "cannot ACTION 'PATH': " and the text of the current errno.
absl::Status fileError(std::string_view action, std::string_view path);

// "[8, 128]".
std::string formatShape(std::span<const int64_t> shape);

// "1.5 MiB".
std::string formatBytes(uint64_t bytes);

// "'a', 'b', 'c' and 5 more", or "nothing".
std::string formatNames(std::span<const std::string> names);

// The few of `candidates` that look like a misspelling of `name`, best first.
std::vector<std::string> similarNames(std::string_view name,
                                      std::span<const std::string> candidates);

}  // namespace meshwright
