#include "runtime/io/file.h"
#include "tests/fuzz/compiler/driver.h"
#include "tests/fuzz/reader.h"

namespace meshwright::fuzz {

// The program in either format, its weights, their .info, and a plan with the inputs' shapes.
bool readInput(std::span<const std::byte> bytes) {
  std::vector<std::string_view> files = filesIn(asText(bytes));
  files.resize(4);
  const std::string program = files[0].starts_with('{') ? "model.json" : "model.pdmodel";
  writeScratchFile(program, files[0]);
  writeScratchFile("model.pdiparams", files[1]);
  writeScratchFile("model.pdiparams.info", files[2]);
  return importsAndVerifies(program, files[3]);
}

}  // namespace meshwright::fuzz
