// Declares the tensors that are seen from outside the step.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// An `exec.tensor` for each source, output and metric, and for each member of a bucket.
void declareTensors(Block& body, OpBuilder& builder);

}  // namespace meshwright
