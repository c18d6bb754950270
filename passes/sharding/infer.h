// The shardings that a model which is still being written, or not yet differentiated, implies.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// What propagation gives `values` from the ops of @main that come before `end`. It changes
/// nothing.
/// @main needs no terminator yet. With `mesh`, that is the model's mesh if it names none.
FailureOr<SmallVector<dist::Sharding>> inferShardings(ArrayRef<Value> values, Block& body,
                                                      Block::iterator end,
                                                      dist::MeshAttr mesh = {});

/// Propagation itself, on a body of primitives whose meshes are these, the main one first.
LogicalResult propagateOver(Block& body, ArrayRef<dist::MeshAttr> meshes);

}  // namespace meshwright
