// Writes float32 results in their own type.
#pragma once

#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {

// The first row of `destination`, which is consecutive, becomes `factor * source`, rounded to the
// nearest. The source can be read as whole vectors.
void unpackRow(const float* source, float factor, int64_t columns, const MatrixView& destination);

}  // namespace meshwright::cpu::MW_TILES
