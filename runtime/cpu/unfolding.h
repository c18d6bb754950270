// Convolutions as matrix products with the windows copied out, for where oneDNN has only its
// reference code, which is hundreds of times slower.
#pragma once

#include "runtime/cpu/matmul.h"

namespace meshwright::cpu {

absl::StatusOr<std::unique_ptr<Operation>> prepareUnfolding(const program::Convolution& convolution,
                                                            ThreadPool& pool, Scratch& scratch);

}  // namespace meshwright::cpu
