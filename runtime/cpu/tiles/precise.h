// Products of float32 numbers that are summed in float64, in which each of them is exact.
#pragma once

#include "runtime/cpu/tiles/kernels.h"

namespace meshwright::cpu::MW_TILES {

size_t preciseScratchBytes(const Product& product);
void multiplyPrecisely(const Product& product, double* sums, std::byte* scratch);

}  // namespace meshwright::cpu::MW_TILES
