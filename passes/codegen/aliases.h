// Views that need no work, because their elements already lie in order in memory.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

struct Alias {
  Value base;
  int64_t offset = 0;  // In elements.
};

/// Follows such views back, stopping at a value for which `isStored` holds.
Alias resolveAlias(Value tensor, function_ref<bool(Value)> isStored = nullptr);

}  // namespace meshwright
