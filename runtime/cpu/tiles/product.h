// Products of any size.
#pragma once

#include "runtime/cpu/tiles/kernels.h"

namespace meshwright::cpu::MW_TILES {

size_t productScratchBytes(const Product& product);
void multiply(const Product& product, std::byte* scratch);

}  // namespace meshwright::cpu::MW_TILES
