// Gathers and scatters. Indices are integers of any width. A negative one counts from the end,
// except in `embedding` and `oneHot`, and one that is out of range fails the step. Indices that
// only count along a dimension become slices and batch dimensions.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// `x[..., indices, ...]`: `axis` is replaced by all the dimensions of `indices`.
Result indexSelect(Tensor x, int64_t axis, Tensor indices);
/// torch.gather: `indices` has `x`'s rank and the result's shape.
Result gatherElements(Tensor x, int64_t axis, Tensor indices);
/// Likewise, but the other dimensions broadcast.
Result takeAlongDim(Tensor x, int64_t axis, Tensor indices);
/// `x[i, j, ...]` for tensors that broadcast together, after `batchDims` dimensions that `x` and
/// the coordinates share.
Result gatherPoints(Tensor x, ArrayRef<Tensor> coordinates, int64_t batchDims = 0);

struct EmbeddingOptions {
  /// A row that gets no gradient.
  std::optional<int64_t> paddingIndex;
  bool scaleGradientByFrequency = false;
};
Result embedding(Tensor table, Tensor indices, const EmbeddingOptions& options = {});

/// With Overwrite, an index that repeats gets the mean of its updates. The last three compare each
/// index with every position along the axis.
enum class Write { Overwrite, Add, Multiply, Max, Min };

/// torch.scatter and scatter_add. `updates` is at least as large as `indices`, or has no
/// dimensions.
Result scatterElements(Tensor x, int64_t axis, Tensor indices, Tensor updates, Write write);
/// torch.index_copy and index_add: the transpose of `indexSelect`.
Result scatterSlices(Tensor x, int64_t axis, Tensor indices, Tensor updates, Write write);
/// torch.index_put: the transpose of `gatherPoints`. `updates` broadcasts.
Result scatterPoints(Tensor x, ArrayRef<Tensor> coordinates, Tensor updates, Write write);

/// int64, with a new last dimension.
Result oneHot(Tensor indices, int64_t classes);

/// Whether each of the int64 `indices` is the position along a new dimension `dim`.
Tensor isHot(Tensor indices, int64_t classes, int64_t dim);
/// int64 `indices`, of which the negative ones count back from `size`.
Tensor wrapped(Tensor indices, int64_t size);

}  // namespace meshwright::fn
