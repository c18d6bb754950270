// A gradient that is a product, and what can be done with its two factors in its place.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright::update {

/// On the `nn.dot` that makes a gradient: the gradient's norm is to be taken from the operands.
inline constexpr StringLiteral kNormOfFactorsAttr = "nn.norm_of_factors";

class Factors {
 public:
  /// Nothing unless `gradient` is the product of two whole sums, which only the optimizer reads.
  static std::optional<Factors> of(Value gradient);

  nn::DotOp product() const { return product_; }
  /// How many products make an element of the gradient, on all ranks together.
  int64_t depth() const;
  /// How the factors lie on ranks that make their blocks of `result` with no partial sums.
  std::array<dist::Sharding, 2> neededFor(const dist::Sharding& result) const;
  /// Moves them there, and has the product lie as `result`.
  void gatherFor(const dist::Sharding& result) const;

  /// The sum of the gradient's squares, from the inner products of each factor's rows. Terms may
  /// cancel, so all is in float64, which is more exact than squaring a float32 gradient. Rounding
  /// may leave it a little below 0.
  nn::Tensor squaredNorm(nn::Builder& builder) const;

 private:
  explicit Factors(nn::DotOp product) : product_(product) {}

  mutable nn::DotOp product_;  // The accessors of an op are not const.
};

}  // namespace meshwright::update
