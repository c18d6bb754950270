// Cuts and joins the tensors of one class of ranks. `starts` and `values` have an entry per rank.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright {

nn::Tensor rankConstant(nn::Builder& builder, ArrayRef<int64_t> values);

nn::Tensor flattened(nn::Tensor x);

nn::Tensor sliceFrom(nn::Tensor x, int64_t dim, ArrayRef<int64_t> starts, int64_t length);

/// `x` from `starts` on along `dim`, which grows to `length`, and `filler` around it.
nn::Tensor padFrom(nn::Tensor x, int64_t dim, ArrayRef<int64_t> starts, int64_t length,
                   TypedAttr filler);

/// Cuts `x` along `dim` into blocks of these lengths, and lays those out one after another.
nn::Tensor packAlong(nn::Tensor x, int64_t dim, ArrayRef<int64_t> blocks);
/// The inverse, which gives a tensor of `shape`.
nn::Tensor unpackAlong(nn::Tensor packed, ArrayRef<int64_t> shape, int64_t dim,
                       ArrayRef<int64_t> blocks);

/// As many elements as `type` has: each part's from its position on, and zeros between.
nn::Tensor joinAt(nn::Builder& builder, ArrayRef<nn::Tensor> parts, ArrayRef<int64_t> positions,
                  RankedTensorType type);

/// Joins boxes that are listed row-major over a grid with `grid[d]` of them along dimension d.
nn::Tensor joinGrid(ArrayRef<nn::Tensor> boxes, ArrayRef<int64_t> grid);

}  // namespace meshwright
