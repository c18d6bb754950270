// Finds how each value divides among the micro-batches. They are a mesh axis that runs in time, so
// this is sharding propagation, on a mesh of that one axis.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// Micro-batches that follow each other and whose tensors have the same shapes.
struct MicroRun {
  int64_t first;
  int64_t count;
};

/// What an op said of its place among the ranks, while its sharding speaks of micro-batches.
struct SpatialMark {
  dist::ShardingAttr sharding;  // Null if it said nothing.
  bool isReshard = false;

  /// Takes the mark off a copy of such an op.
  static SpatialMark takeFrom(Operation* op);
};

/// Moves each op's own mark to where `SpatialMark::takeFrom` finds it. `mesh` counts micro-batches.
void putMarksAside(Block& body, dist::MeshAttr mesh);

/// The inputs that have as many rows as the first. Others may still be cut, if they meet those.
/// Fails, with an error, if none has `count` rows.
FailureOr<SmallVector<nn::InputOp>> batchInputs(Block& body, int64_t count);
/// In parts that differ by at most one row.
dist::Sharding cutByRows(Value input, dist::MeshAttr mesh);

/// Gives every value of `body` a sharding over `count` micro-batches, which cut dimension 0 of the
/// inputs, and puts the ops' own marks aside. Fails, with an error, if there is nothing to cut.
FailureOr<SmallVector<MicroRun>> propagateMicroBatches(Block& body, int64_t count);

/// Two values of one shape, reduced to one.
nn::Tensor combined(nn::Reduction kind, nn::Tensor a, nn::Tensor b);

/// The one dimension that such a sharding splits, as factors: [outer, size, inner].
struct MicroCut {
  int64_t dim = 0;
  int64_t outer = 1;
  dist::Factor factor;
  int64_t inner = 1;

  /// Nothing if the value is not split.
  static std::optional<MicroCut> of(const dist::Sharding& sharding);
  int64_t startOf(MicroRun run) const;
  /// `shape`, with `outer`, then `middle`, then `inner` in place of the dimension.
  Shape spelledOut(ArrayRef<int64_t> shape, ArrayRef<int64_t> middle) const;
};

}  // namespace meshwright
