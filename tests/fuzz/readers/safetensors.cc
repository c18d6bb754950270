#include "runtime/io/safetensors.h"

#include <cstdlib>

#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {

bool readInput(std::span<const std::byte> bytes) {
  const absl::StatusOr<TensorSet> tensors = parseSafetensors(bytes, nullptr);
  if (!tensors.ok()) return false;
  for (const auto& [name, tensor] : *tensors) {
    if (tensor.foreignType.empty() && !checkDataSize(name, tensor).ok()) std::abort();
  }
  return true;
}

}  // namespace meshwright::fuzz
