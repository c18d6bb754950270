// Takes gradients by a few coordinates of each sample in forward mode, where that is cheaper.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// Replaces all of the block's requests, or gives false. Their variables are sources or are
/// watched.
bool expandInForwardMode(Block& body);

}  // namespace meshwright
