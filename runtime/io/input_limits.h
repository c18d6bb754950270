// The checks against support/limits.h that several readers share. Each comes before the work or
// the allocation that it bounds.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"

namespace meshwright {

// For elements of `width` bytes. A size of 0 counts as 1, so an empty tensor's strides fit too.
absl::Status checkShapeLimits(int64_t width, std::span<const int64_t> shape);

// That the text is shallow enough for code that recurses, and that its document fits in memory.
// A text that passes need not be valid.
absl::Status checkJsonLimits(std::string_view text);

// That `subject` may unpack to so many bytes, and that they fit in memory.
absl::Status checkExpansion(std::string_view subject, uint64_t packedBytes, uint64_t unpackedBytes,
                            std::string_view remedy);

}  // namespace meshwright
