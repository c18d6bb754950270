// What becomes of a model whose file of weights is not there.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

inline constexpr StringLiteral kWithoutWeightsRemedy =
    "or, to compile from shapes alone, put `without_weights: true` in the plan";

/// Whether to go on without `bytes` of weights, which `file` should hold, though no plan says so.
/// A small model has more likely been copied without them by mistake. It warns if the answer is
/// yes.
inline bool goesOnWithout(MLIRContext* context, const std::string& file, double bytes) {
  constexpr double kLeastBytes = 1 << 30;
  if (bytes < kLeastBytes) return false;
  emitWarning(UnknownLoc::get(context))
      << "'" << file << "' is missing, so the model is taken from its shapes alone; run it with "
      << "dist-run --load, or give the plan `init` rules. `without_weights: true` in the plan says "
      << "that this is intended";
  return true;
}

}  // namespace meshwright
