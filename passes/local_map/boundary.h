// Between global tensors and stacks of their pieces, and the collectives on stacks.
#pragma once

#include "passes/local_map/stack.h"

namespace meshwright {

/// The pieces of `global` under `sharding`. Of a partial value, the first rank of a group holds
/// all and the others the reduction's identity.
Stacks takeApart(const Grid& grid, nn::Tensor global, const dist::Sharding& sharding);

/// The tensor of which `stacks` are the pieces under `sharding`. Fails, at `yield`, if they differ
/// along an axis over which it is said to be replicated.
FailureOr<nn::Tensor> putTogether(const Grid& grid, Stacks stacks, const dist::Sharding& sharding,
                                  Operation* yield, size_t result);

Stacks coordinatesAlong(const Grid& grid, nn::Builder& builder, StringAttr axis);

bool isGroupOp(Operation* op);
/// Applies such an op. Fails, at the op, if the members' pieces do not fit together.
LogicalResult communicate(const Grid& grid, Operation* op, Stacks& stacks);

}  // namespace meshwright
