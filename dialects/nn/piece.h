// One rank's share of a Positional op.
#pragma once

#include "dialects/nn/builder.h"

namespace meshwright::nn {

/// Tensors are numbered as in the op's rule. An operand may be empty though the result is not.
class Piece {
 public:
  virtual ~Piece() = default;

  /// The rank's part of an operand, with its halo.
  virtual Tensor operand(unsigned position) = 0;
  /// The type of the rank's part of the result.
  virtual RankedTensorType type() const = 0;
  /// A window of the rule, with offsets that relate those parts.
  virtual const FactorRule::Window& window(size_t position) const = 0;
  /// How many values of a factor the rank holds.
  virtual int64_t sizeOf(int factor) const = 0;

  virtual bool isSplit(unsigned tensor, int64_t dim) const = 0;
  /// Where the rank holds each of `indices` along a dimension, or -1 if it does not.
  virtual Tensor localIndices(unsigned tensor, int64_t dim, Tensor indices) = 0;
  /// The vector of the indices that the rank holds along a dimension.
  virtual Tensor globalIndices(unsigned tensor, int64_t dim) = 0;
};

}  // namespace meshwright::nn
