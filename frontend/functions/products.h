// Matrix products and attention. Each product of two tensors is one nn.dot.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

/// As NumPy's: vectors gain a dimension and lose it again, and batch dimensions broadcast.
Result matmul(Tensor a, Tensor b);
/// The product of two matrices, each of which may be read transposed.
Result matrixProduct(Tensor a, bool transposeA, Tensor b, bool transposeB);
/// x * weight^T + bias, with a weight of [out, in]. `bias` may be null.
Result linear(Tensor x, Tensor weight, Tensor bias);
/// Multiplies from left to right. There must be at least one operand.
Result einsum(StringRef equation, ArrayRef<Tensor> operands);

struct AttentionOptions {
  /// Booleans that say which keys a query sees, or floats that are added to the scores. It
  /// broadcasts to [..., queries, keys]. A query that sees no key gives zeros.
  Tensor mask;
  bool causal = false;
  /// By default 1 / sqrt(features).
  std::optional<double> scale;
  /// If given, it is applied to the weights, such as for dropout.
  std::function<Result(Tensor)> onWeights;
};

/// The operands are [..., heads, positions, features]. Keys and values may have fewer heads, each
/// of which a run of query heads then shares; their other leading dimensions broadcast.
Result attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options = {});

}  // namespace meshwright::fn
