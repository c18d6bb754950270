// Derivatives along every coordinate at once. One sweep is made for a stand-in direction, and its
// ops are then batched over a basis, so the graph does not grow with the number of coordinates.
#pragma once

#include "passes/autodiff/sweep.h"

namespace meshwright {

/// `sweep` leads from the op's input to its output. A null result is zero.
FailureOr<nn::Tensor> buildJacobian(nn::Builder& builder, nn::JacobianOp op, const Sweep& sweep);
FailureOr<nn::Tensor> buildLaplacian(nn::Builder& builder, nn::LaplacianOp op, const Sweep& sweep);

}  // namespace meshwright
