// Attention and its gradients, for one head.
#pragma once

#include "runtime/cpu/tiles/kernels.h"

namespace meshwright::cpu::MW_TILES {

size_t attentionScratchBytes(const AttentionHead& head);
void attend(const AttentionHead& head, std::byte* scratch);

}  // namespace meshwright::cpu::MW_TILES
