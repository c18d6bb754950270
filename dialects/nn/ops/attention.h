// The part of attention's definition that comes before its product with the values.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

/// [batch..., queries, keys].
Tensor attentionWeights(AttentionOp op, Builder& builder);

}  // namespace meshwright::nn
