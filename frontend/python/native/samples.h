// Whether a model keeps apart the samples that a derivative's `batch_dims` speaks of.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::python {

/// Fails, with an error, if it sees the output of one sample depend on the input of another. It
/// gives the benefit of the doubt to slices, gathers and local regions that rearrange the samples.
LogicalResult verifySamplesStayApart(nn::Derivative request);

}  // namespace meshwright::python
