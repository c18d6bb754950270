// MESHWRIGHT_MAX_ISA, which keeps the compiler and the runtime from using newer x86 instructions.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

namespace meshwright {

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

absl::StatusOr<InstructionSet> instructionLimit();

}  // namespace meshwright
