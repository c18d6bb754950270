// The hand-written vector code, in every form that this processor can run.
#pragma once

#include <vector>

#include "runtime/cpu/instruction_set.h"

namespace meshwright::cpu {

// The code for AVX-512's shapes, compiled for any processor.
namespace wide {
extern const TileKernels kKernels;
}

inline std::vector<const TileKernels*> runnableKernels() {
  std::vector all{&wide::kKernels};
  for (auto set : {InstructionSet::kBaseline, InstructionSet::kAvx2, InstructionSet::kAvx512}) {
    if (set <= hostInstructionSet()) all.push_back(&tileKernels(set));
  }
  return all;
}

}  // namespace meshwright::cpu
