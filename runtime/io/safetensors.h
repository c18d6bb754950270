// The safetensors format.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/io/file.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// The tensors point into a mapping of the file.
absl::StatusOr<TensorSet> readSafetensors(const std::string& path);

// The tensors point into `bytes`, which `owner` keeps alive.
absl::StatusOr<TensorSet> parseSafetensors(std::span<const std::byte> bytes,
                                           const std::shared_ptr<const void>& owner);

// Atomic.
absl::Status writeSafetensors(const std::string& path, const TensorSet& tensors);

// For a writer that produces one tensor at a time: the file is `bytes` and then the data of the
// tensors in `order`.
struct SafetensorsHeader {
  std::string bytes;
  std::vector<std::string> order;
};

// Reads only the types and shapes of `tensors`.
absl::StatusOr<SafetensorsHeader> encodeSafetensorsHeader(const TensorSet& tensors);

// Writes the header and the data of `tensors`, for which it was encoded.
absl::Status appendSafetensors(AtomicFile& file, const SafetensorsHeader& header,
                               const TensorSet& tensors);

}  // namespace meshwright
