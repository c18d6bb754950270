// Opens the files that are parsed whole, whose size bounds the memory that they take.
#pragma once

#include "runtime/io/file.h"

namespace meshwright {

/// Refuses a file of more than `mostBytes`, with `remedy`, before any of it is read.
absl::StatusOr<std::shared_ptr<const MappedFile>> openBounded(const std::string& path,
                                                              int64_t mostBytes,
                                                              std::string_view remedy);

}  // namespace meshwright
