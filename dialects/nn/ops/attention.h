// Attention's definition and derivatives in other ops.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

/// What `nn.attention` and its tiled forms share.
struct Attention {
  Value query;
  Value key;
  Value value;
  Value mask;  // May be null, as may `kept`.
  Value kept;
  double scale = 1;
  bool causal = false;
  bool zeroNans = false;

  template <typename Op>
  static Attention of(Op op) {
    return {op.getQuery(),  op.getKey(),     op.getValue(),
            op.getMask(),   op.getKept(),    op.getScale().convertToDouble(),
            op.getCausal(), op.getZeroNans()};
  }
  bool operator==(const Attention&) const = default;

  SmallVector<Value, 2> masks() const;
  RankedTensorType resultType() const;
  /// `more` are the arguments of `Op` between the value and the masks.
  template <typename Op = AttentionOp, typename... More>
  Tensor build(Builder& builder, RankedTensorType type, More... more) const {
    return builder.make<Op>(type, query, key, value, more..., masks(), APFloat(scale), causal,
                            zeroNans);
  }

  /// The softmax's result: [batch..., queries, keys].
  Tensor weights(Builder& builder) const;
  Tensor definition(Builder& builder) const;
  /// The gradient of the query, the key, the value or the added mask.
  Tensor pullback(unsigned operand, Tensor g) const;
};

/// A product over the batch dimensions, given the equation for the last two. In those, w counts
/// queries, x keys, y the keys' features and z the values'.
Tensor batchedDot(StringRef lhs, StringRef rhs, StringRef result, Tensor a, Tensor b);

/// Given a softmax's result `y` along `dim` and its gradient, the gradient of its input.
Tensor softmaxPullback(Tensor y, Tensor g, int64_t dim);

}  // namespace meshwright::nn
