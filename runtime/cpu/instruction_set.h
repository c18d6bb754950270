// The widest vectors that this processor has, and that MESHWRIGHT_MAX_ISA allows.
#pragma once

#include "runtime/cpu/tiles/kernels.h"
#include "runtime/program/instruction_limit.h"
#include "runtime/program/program.pb.h"

namespace meshwright::cpu {

InstructionSet hostInstructionSet();
// `set` is at most the host's.
const TileKernels& tileKernels(InstructionSet set = hostInstructionSet());
// `type` is F32, BF16 or F16.
Element elementOf(program::DataType type);

}  // namespace meshwright::cpu
