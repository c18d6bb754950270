// Gives a model an output for each of its inner values.
#pragma once

#include "dialects/mlir.h"
#include "runtime/debug/probes.h"

namespace meshwright {

/// For the model as it is written, where its ops are the same in every layout.
ProbeList exposeValues(Block& body);
/// Likewise. The list is empty if the model has no loss.
ProbeList exposeGradients(Block& body);

/// Notes each op's name in its location, from which the ops that it turns into inherit it.
void noteOpNames(Block& body);
/// For the step once it is differentiated and rounded, since that is what overflows.
ProbeList exposeHealth(Block& body);

}  // namespace meshwright
