// NumPy's .npy arrays, in versions 1 to 3.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// A little-endian array in C order points into `bytes`, which `owner` keeps alive. Any other is
// converted in memory. One of a type that has no elementWidth() gets no data.
absl::StatusOr<HostTensor> parseNpy(std::span<const std::byte> bytes,
                                    const std::shared_ptr<const void>& owner);

// The array without data, from the `start` of a file of `fileBytes`, which holds its header.
absl::StatusOr<HostTensor> outlineOfNpy(std::span<const std::byte> start, uint64_t fileBytes);

}  // namespace meshwright
