// Follows the batch's rows through a step in which each micro-batch is a batch of its own. An op
// that reduces over them then gives the micro-batch's own result, and nothing partial.
#pragma once

#include "passes/pipeline/micro_layout.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {

class BatchFlow {
 public:
  /// Fails, with an error, at an op that a micro-batch cannot do alone. `body` has no dead ops.
  static FailureOr<BatchFlow> of(Block& body, int64_t count);

  dist::MeshAttr mesh() const { return mesh_; }
  /// The cut of the first input's rows.
  const dist::Factor& batch() const { return batch_; }
  SmallVector<MicroRun> runs() const;

  /// Whether the value differs from one micro-batch to the next.
  bool varies(Value value) const { return varying_.contains(value); }
  bool hasRows(Value value) const { return cuts_.contains(value); }
  /// Whole, unless the value has rows that come from an input.
  dist::Sharding shardingOf(Value value) const;
  /// For an op that reads rows; null for any other.
  const OpSharding* choiceFor(Operation* op) const;
  bool reducesRows(Operation* op) const { return reducing_.contains(op); }
  /// How to make only a part of a value that has no rows of its own, such as a broadcast or random
  /// numbers. Nothing if the op can only make all of it.
  std::optional<OpSharding> remaking(Operation* op, const dist::Sharding& needed) const;

 private:
  explicit BatchFlow(dist::MeshAttr mesh) : mesh_(mesh) {}

  LogicalResult follow(Operation* op);
  void followDerivative(nn::Derivative request);
  /// Checks that `user` can have `value` so, and cuts the inputs that this takes.
  LogicalResult demand(Value value, const dist::Sharding& needed, Operation* user);

  dist::MeshAttr mesh_;
  dist::Factor batch_;
  DenseMap<Value, dist::Sharding> inputs_;
  DenseMap<Value, dist::Sharding> cuts_;
  DenseSet<Value> varying_;
  DenseSet<Operation*> reducing_;
  DenseMap<Operation*, OpSharding> choices_;
  DenseSet<std::pair<Value, Attribute>> demanded_;
};

/// Starts an error about what a micro-batch cannot do alone.
InFlightDiagnostic refuseOwnLoss(Operation* op);

}  // namespace meshwright
