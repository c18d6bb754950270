// Source locations, as users read them.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// "model.mlir:3:8", or "blocks.0.up (model.py:12, node 'linear')". Empty if nothing is known.
std::string describeLocation(Location location);

}  // namespace meshwright
