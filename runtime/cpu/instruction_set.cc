#include "runtime/cpu/instruction_set.h"

#include <algorithm>

namespace meshwright::cpu {

namespace baseline {
extern const TileKernels kKernels;
}
namespace avx2 {
extern const TileKernels kKernels;
}
namespace avx512 {
extern const TileKernels kKernels;
}

namespace {

InstructionSet widestPresent() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("f16c")) {
    return InstructionSet::kBaseline;
  }
  const bool hasAvx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return hasAvx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

}  // namespace

InstructionSet hostInstructionSet() {
  // checkHostSupports() reports a limit that cannot be read.
  static const InstructionSet set =
      std::min(widestPresent(), instructionLimit().value_or(InstructionSet::kAvx512));
  return set;
}

const TileKernels& tileKernels([[maybe_unused]] InstructionSet set) {
#if defined(__x86_64__)
  if (set == InstructionSet::kAvx512) return avx512::kKernels;
  if (set == InstructionSet::kAvx2) return avx2::kKernels;
#endif
  return baseline::kKernels;
}

Element elementOf(program::DataType type) {
  if (type == program::F32) return Element::kF32;
  return type == program::BF16 ? Element::kBf16 : Element::kF16;
}

}  // namespace meshwright::cpu
