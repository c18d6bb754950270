// The two modes of differentiation, over a list of ops. Ops state only their pullbacks: a pullback
// is linear in the cotangent, so pulling back through it once more gives the forward rule.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// The tangents or the cotangents of values. One that is missing is zero.
class Derivatives {
 public:
  nn::Tensor of(Value value) const { return known_.lookup(value); }
  /// Adds a share, which may be null.
  void add(Value value, nn::Tensor share);

 private:
  DenseMap<Value, nn::Tensor> known_;
};

/// The ops through which gradients flow from some variables to a target.
class Sweep {
 public:
  /// Among `ops`, which are in order. Derivatives are built by `builder`, each with the location of
  /// the op that it comes from.
  Sweep(nn::Builder& builder, ArrayRef<Operation*> ops, ValueRange variables, ValueRange targets);

  ArrayRef<Operation*> ops() const { return ops_; }
  /// Fails, with an error that points to `request` too, if one of the ops has no derivative.
  LogicalResult verify(Location request) const;

  /// Extends the cotangents of the targets to all that they depend on.
  void pullBack(Derivatives& cotangents) const;
  /// Extends the tangents of the variables to all that depends on them.
  void pushForward(Derivatives& tangents) const;

 private:
  nn::Builder& builder_;
  SmallVector<Operation*> ops_;
  DenseSet<Value> active_;
};

/// The tangent of the result of `op`, from those of its operands. Null if it is zero.
nn::Tensor tangentOf(nn::Builder& builder, Operation* op, const Derivatives& tangents);

/// The ops from `first` up to where `builder` inserts.
SmallVector<Operation*> opsSince(Operation* first, nn::Builder& builder);

}  // namespace meshwright
