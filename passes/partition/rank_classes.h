// Finds the ranks whose programs are equal but for their rank constants.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// The ranks of each class, ascending; the classes are in the order of their first ranks.
SmallVector<Shape> classifyRanks(Block& body, int64_t rankCount);

}  // namespace meshwright
