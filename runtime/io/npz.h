// NumPy's .npy arrays, and the .npz archives of numpy.savez and numpy.savez_compressed.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// A stored, little-endian array in C order points into `bytes`, which `owner` keeps alive. Any
// other is converted in memory.
absl::StatusOr<HostTensor> parseNpy(std::span<const std::byte> bytes,
                                    const std::shared_ptr<const void>& owner);
absl::StatusOr<TensorSet> parseNpz(std::span<const std::byte> bytes,
                                   const std::shared_ptr<const void>& owner);

}  // namespace meshwright
