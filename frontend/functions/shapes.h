// Functions that rearrange, repeat, cut, join and pad.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// `shape` with a 1 in place of each of `dims`.
Shape withUnitDims(ArrayRef<int64_t> shape, ArrayRef<int64_t> dims);
/// `x` with dimension `from` moved to position `to`.
Tensor moveDim(Tensor x, int64_t from, int64_t to);

/// One size may be -1, and is then inferred.
Result reshapeTo(Tensor x, ArrayRef<int64_t> shape);
Result permute(Tensor x, ArrayRef<int64_t> axes);
/// `axes` must have size 1.
Result squeeze(Tensor x, ArrayRef<int64_t> axes);
/// `axes` are positions in the result.
Result unsqueeze(Tensor x, ArrayRef<int64_t> axes);
Result flip(Tensor x, ArrayRef<int64_t> axes);
Result rollAlong(Tensor x, ArrayRef<int64_t> shifts, ArrayRef<int64_t> axes);
/// The shorter of `repeats` and `x`'s shape gains ones in front.
Result tile(Tensor x, ArrayRef<int64_t> repeats);
Result repeatInterleave(Tensor x, int64_t repeats, int64_t axis);
/// Compares how far right of the main diagonal each element of `shape` is with `diagonal`.
Tensor compareWithDiagonal(Builder& builder, ArrayRef<int64_t> shape, Comparison kind,
                           int64_t diagonal);
/// triu or tril, of the last two dimensions.
Result triangle(Tensor x, bool upper, int64_t diagonal);

/// Python's `start:end:step` along `axis`. Bounds beyond the size are clipped.
struct Window {
  int64_t axis;
  int64_t start;
  int64_t end;
  int64_t step = 1;
};
Result sliceWindows(Tensor x, ArrayRef<Window> windows);

/// These need at least one piece, and promote the pieces' types.
Result concatenate(ArrayRef<Tensor> pieces, int64_t axis);
Result stack(ArrayRef<Tensor> pieces, int64_t axis);
/// Equal pieces keep their width shardable, so a fused q/k/v projection can be split by heads.
FailureOr<Tensors> split(Tensor x, ArrayRef<int64_t> sizes, int64_t axis);

enum class PadMode { Constant, Replicate, Reflect, Circular };

/// A negative margin cuts.
struct Margins {
  int64_t axis;
  int64_t before;
  int64_t after;
};
/// `value` is one number for the mode Constant; null is zero.
Result padMargins(Tensor x, ArrayRef<Margins> margins, PadMode mode, Tensor value = {});

}  // namespace meshwright::fn
