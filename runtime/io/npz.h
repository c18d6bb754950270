// The .npz archives of numpy.savez and numpy.savez_compressed.
#pragma once

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// A stored array is as from parseNpy(). A compressed one is unpacked in memory.
absl::StatusOr<TensorSet> parseNpz(std::span<const std::byte> bytes,
                                   const std::shared_ptr<const void>& owner);

}  // namespace meshwright
