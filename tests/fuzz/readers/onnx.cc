#include "runtime/io/file.h"
#include "tests/fuzz/compiler/driver.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {

// The file serves as its own external data.
bool readInput(std::span<const std::byte> bytes) {
  writeScratchFile("model.onnx", asText(bytes));
  return importsAndVerifies("model.onnx");
}

}  // namespace meshwright::fuzz
