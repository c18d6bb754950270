// Lists of lanes as the operands and results of ops.
#pragma once

#include "dialects/nn/lowering/lanes.h"

namespace meshwright {

inline SmallVector<Value> valuesOf(ArrayRef<nn::Lanes> all) {
  return llvm::map_to_vector(all, [](nn::Lanes each) { return each.value(); });
}

inline SmallVector<nn::Lanes> lanesOf(nn::ElementEmitter& emitter, ValueRange all) {
  return llvm::map_to_vector(all, [&](Value each) { return nn::Lanes(emitter, each); });
}

}  // namespace meshwright
