// Deals the heads of an Attention to a rank's threads.
#pragma once

#include "runtime/cpu/matmul.h"
#include "runtime/cpu/tiles/kernels.h"

namespace meshwright::cpu {

std::unique_ptr<DeviceOperation> prepareAttention(const program::Attention& attention,
                                                  ThreadPool& pool, Scratch& scratch,
                                                  const TileKernels& kernels);

}  // namespace meshwright::cpu
