// cuDNN picks an algorithm and sizes its workspace before it has seen an address, so it is given
// only tensors that suit every algorithm.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::cuda {

/// Has a kernel copy each operand of a convolution that is a view off a 16-byte boundary.
void alignConvolutionOperands(Block& task);

}  // namespace meshwright::cuda
