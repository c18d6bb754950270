// Moves boxes of a tensor from the ranks that hold them to the ranks that want them.
#pragma once

#include "dialects/dist/sharding.h"
#include "dialects/exec/ops.h"

namespace meshwright {

/// The indices [begin, end) of a dimension. They are taken modulo its size, so a span may wrap.
struct Span {
  int64_t begin = 0;
  int64_t end = 0;
};

/// Each rank needs some span of `dim`, which is split as one factor. Spans may overlap or be empty.
struct HaloExchange {
  dist::Sharding sharding;
  int64_t dim;
  SmallVector<Span> wanted;  // By block of that factor.

  /// Numbers that are equal for ranks on which the exchange is the same ops.
  void appendSignature(ArrayRef<int64_t> coordinates, std::vector<int64_t>& signature) const;
  /// The rank's span, from its own piece and its peers'. No collective is started if every rank
  /// holds its span already. `coordinates` are those of the ranks of one class.
  nn::Tensor build(nn::Tensor local, ArrayRef<Shape> coordinates) const;
};

}  // namespace meshwright
