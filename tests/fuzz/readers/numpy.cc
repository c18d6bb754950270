#include <cstdlib>

#include "runtime/io/file.h"
#include "runtime/io/file_kind.h"
#include "runtime/io/npy.h"
#include "runtime/io/npz.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {
namespace {

void use(const HostTensor& array) {
  if (!checkDataSize("array", array).ok()) std::abort();
  if (!array.data.empty()) [[maybe_unused]]
    const volatile std::byte last = array.data.back();
}

}  // namespace

bool readInput(std::span<const std::byte> bytes) {
  if (kindOfFile(asText(bytes)) == FileKind::kNpy) {
    const absl::StatusOr<HostTensor> array = parseNpy(bytes, nullptr);
    if (array.ok()) use(*array);
    return array.ok();
  }
  const absl::StatusOr<TensorSet> arrays = parseNpz(bytes, nullptr);
  if (!arrays.ok()) return false;
  for (const auto& [name, array] : *arrays) use(array);
  return true;
}

}  // namespace meshwright::fuzz
