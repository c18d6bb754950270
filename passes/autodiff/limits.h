// Each order of derivatives multiplies a model's ops, so both are bounded.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// Checks how many requests the block has, and how deeply they differentiate one another.
LogicalResult verifyDerivativeOrders(Block& body);

/// Fails at `request`, which has just been expanded, if the block has grown too large.
LogicalResult verifyExpansion(Block& body, Location request);

}  // namespace meshwright
