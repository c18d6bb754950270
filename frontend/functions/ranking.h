// The largest or smallest elements and their positions. NaN counts as the largest, and of equal
// elements the first comes first. The gradient goes to the elements that were picked.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

struct Picked {
  Tensor values;
  Tensor indices;
};

/// torch.max and torch.min with a dimension; the indices are argmax and argmin. `kind` is Max or
/// Min, and a NaN wins in both. With `last`, the last of equal elements wins.
FailureOr<Picked> extreme(Reduction kind, Tensor x, int64_t axis, bool keepDims, bool last = false);

/// The `k` best along `axis`, the best first. With all of them it is a stable sort. It takes k
/// passes over the elements, or for a large k compares each pair.
FailureOr<Picked> topK(Tensor x, int64_t k, int64_t axis, bool largest = true);

}  // namespace meshwright::fn
