// Where the inputs and the results of a dist.local_map lie, for those who build one and for the
// pass.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// The shardings under which a region on `mesh`, placed at `end`, sees `inputs`. `declared` is
/// empty or has an entry per input, which may be null. Fails, at `place` and at the annotation that
/// disagrees, if one is not what the model gives the input and `reshard` is false.
FailureOr<SmallVector<dist::Sharding>> resolveInputShardings(Location place, dist::MeshAttr mesh,
                                                             ValueRange inputs,
                                                             ArrayRef<dist::ShardingAttr> declared,
                                                             bool reshard, Block& body,
                                                             Block::iterator end);

/// The sharding, and so the shape, of a result of which the rank at each position of the mesh holds
/// a piece of that shape. Fails at `place` if the pieces do not fit together.
FailureOr<dist::Sharding> assemblePieces(Location place, dist::ShardingAttr declared,
                                         ArrayRef<Shape> pieces);

}  // namespace meshwright
