// Convolutions and pools: windows that slide over the last dimensions of a wide tensor, and give a
// narrow one. ops/convolution.td and ops/pooling.td define the ops that these functions build.
#pragma once

#include "dialects/nn/piece.h"

namespace meshwright::nn {

/// Tap k of window i lies at `i * strides + k * dilations - padding`, for k below `window`.
struct Sliding {
  /// No entry is larger, so that positions cannot overflow.
  static constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

  Shape window;
  Shape strides;
  Shape dilations;
  Shape padding;

  int64_t rank() const { return std::ssize(window); }
  /// From a window's first tap to its last, inclusive.
  int64_t reach(int64_t dim) const { return (dilations[dim] * (window[dim] - 1)) + 1; }
  /// Likewise, for `count` windows in a row.
  int64_t span(int64_t dim, int64_t count) const {
    return ((count - 1) * strides[dim]) + reach(dim);
  }

  LogicalResult verify(Operation* op) const;
  /// Gives each of the last dimensions of the tensors `wide` and `narrow` of `op` a factor of its
  /// own, and ties them by windows.
  void addWindows(FactorRule& rule, Operation* op, unsigned wide, ArrayRef<unsigned> narrow) const;
  /// For a rank's share of an op whose rule has those windows.
  Sliding within(const Piece& piece) const;
};

/// One of the three convolution ops, in the terms of the form that they share.
struct Convolution {
  enum Role : uint8_t { X, W, Y };

  Role computed;
  std::array<Value, 3> tensors;  // By role.
  Sliding sliding;

  /// Nothing if `op` is not a convolution.
  static std::optional<Convolution> of(Operation* op);
  /// The roles of the two operands, in order.
  std::array<Role, 2> given() const { return {computed == X ? Y : X, computed == W ? Y : W}; }
  int64_t groups() const;
  LogicalResult verify(Operation* op) const;
};

/// The tensor of `shape` in the role `computed`, from the others of `tensors`, which are by role.
Tensor convolve(Convolution::Role computed, const std::array<Tensor, 3>& tensors,
                ArrayRef<int64_t> shape, const Sliding& sliding);

// `shape` is the result's.
Tensor windowSum(Tensor wide, ArrayRef<int64_t> shape, const Sliding& sliding);
Tensor windowSpread(Tensor narrow, ArrayRef<int64_t> shape, const Sliding& sliding);
Tensor windowArgmax(Tensor wide, ArrayRef<int64_t> shape, const Sliding& sliding);
Tensor windowPick(Tensor wide, Tensor taps, const Sliding& sliding);
Tensor windowPlace(Tensor narrow, Tensor taps, ArrayRef<int64_t> shape, const Sliding& sliding);

}  // namespace meshwright::nn
