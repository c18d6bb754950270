// Copies of small matrices, in float32 and row by row.
#pragma once

#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {

// Writes each row as whole vectors, which end in zeros where `columns` is no multiple of kLanes.
void packRows(const MatrixView& source, int64_t rows, int64_t columns, float* destination,
              int64_t stride);

}  // namespace meshwright::cpu::MW_TILES
