#include "runtime/io/safetensors.h"

#include <cstdlib>

#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {
namespace {

// What was read can be written, and then reads as it did.
void checkRoundTrip(const TensorSet& tensors) {
  const SafetensorsHeader header = encodeSafetensorsHeader(tensors).value();
  std::string file = header.bytes;
  for (const std::string& name : header.order) file += asText(tensors.at(name).data);
  const TensorSet again = parseSafetensors(asBytes(file), nullptr).value();
  for (const auto& [name, tensor] : tensors) {
    const HostTensor& other = again.at(name);
    if (other.type != tensor.type || other.shape != tensor.shape ||
        asText(other.data) != asText(tensor.data) || !checkDataSize(name, tensor).ok()) {
      std::abort();
    }
  }
}

bool readFileOf(std::span<const std::byte> bytes) {
  absl::StatusOr<TensorSet> tensors = parseSafetensors(bytes, nullptr);
  if (!tensors.ok()) return false;
  std::erase_if(*tensors, [](const auto& entry) { return !entry.second.foreignType.empty(); });
  checkRoundTrip(*tensors);
  return true;
}

}  // namespace

bool readInput(std::span<const std::byte> bytes) {
  if (readFileOf(bytes)) return true;
  // A mutation seldom mends the header's length along with the header.
  constexpr size_t kLengthBytes = sizeof(uint64_t);
  const size_t end = asText(bytes).rfind("}}");
  if (end == std::string_view::npos || end < kLengthBytes) return false;
  const uint64_t length = end + 2 - kLengthBytes;
  std::string mended(asText(bytes));
  mended.replace(0, kLengthBytes, asText(std::as_bytes(std::span(&length, 1))));
  return readFileOf(asBytes(mended));
}

}  // namespace meshwright::fuzz
