// Finds composite ops in the primitives that exporters and people spell them with.
#pragma once

#include <memory>

#include "dialects/mlir.h"
#include "mlir/Pass/Pass.h"

namespace meshwright {

/// `recognize`. It expects IR that is canonical and free of common subexpressions.
std::unique_ptr<Pass> createRecognizePass();

}  // namespace meshwright
