// The forms in which the fuzzer of programs takes its input.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/program/program.pb.h"

namespace meshwright::fuzz {

bool isProgramFile(std::string_view bytes);

// From a whole file, whose checksums are mended first and whose attachments are read too; from text
// format that starts with a comment; or from a bare message.
std::optional<program::Program> decodeProgram(std::string_view bytes);

}  // namespace meshwright::fuzz
