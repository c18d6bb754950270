// One step of a reshard, as the ranks of one class take it.
#pragma once

#include "dialects/dist/step.h"
#include "dialects/exec/ops.h"

namespace meshwright {

/// Appends numbers that are equal for ranks on which the step is the same ops. `rank` may be
/// outside either mesh, or both.
void appendExchangeSignature(const dist::Sharding& from, const dist::Sharding& to, int64_t rank,
                             std::vector<int64_t>& signature);

/// Builds the step for `ranks`, which are one class, in its order. `local` is null if they are
/// outside the first mesh, and the result is if they are outside the second. `element` is the
/// tensor's element type, which ranks that only receive cannot take from `local`.
Value buildExchange(nn::Builder& builder, Value local, const dist::Sharding& from,
                    const dist::Sharding& to, ArrayRef<int64_t> ranks, Type element);

}  // namespace meshwright
