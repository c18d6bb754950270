#include "runtime/io/file.h"
#include "tests/fuzz/compiler/driver.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {

bool readInput(std::span<const std::byte> bytes) { return readsModelText(asText(bytes)); }

}  // namespace meshwright::fuzz
