// Reads the memory plan.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright {

/// Where `--plan-memory` has put a value.
inline int64_t offsetOf(Value value) {
  auto result = cast<OpResult>(value);
  return result.getOwner()->getAttrOfType<DenseI64ArrayAttr>(
      exec::kOffsetsAttr)[result.getResultNumber()];
}

}  // namespace meshwright
