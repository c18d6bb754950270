// What convolutions and pools make of their options.
#pragma once

#include "dialects/nn/sliding.h"
#include "frontend/functions/convolution.h"

namespace meshwright::fn {

struct Windows {
  Sliding sliding;
  Shape paddingAfter;
  Shape counts;  // Along each spatial dimension.

  /// The options as they are listed, with no counts.
  static FailureOr<Windows> listed(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                                   ArrayRef<int64_t> defaultStrides);
  /// The windows that fit in the last dimensions of `x`.
  static FailureOr<Windows> over(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                                 ArrayRef<int64_t> defaultStrides, bool ceilMode = false);

  /// Divides `total` between the two ends of `dim`, as a "same" mode does.
  void sharePadding(int64_t dim, int64_t total, WindowOptions::Padding mode);
  /// That of `x`, with an element per window.
  Shape narrowShape(Tensor x) const { return joined(x.shape().drop_back(counts.size()), counts); }
};

/// Fails unless `x` has `rank` spatial dimensions after its channels and any batch.
LogicalResult checkSpatial(Tensor x, size_t rank);
/// `values` with a number for each of `rank` dimensions, none below `lowest`.
FailureOr<Shape> perDimension(Tensor x, StringRef name, ArrayRef<int64_t> values, size_t rank,
                              int64_t lowest);

}  // namespace meshwright::fn
