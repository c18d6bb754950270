// Spreads splits through the ops' factor rules, in both directions, into dimensions that are open
// and still whole. A last sweep settles conflicts and finds the partial values.
#pragma once

#include "dialects/dist/ops.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {

class Propagation {
 public:
  /// Takes the shardings that the values have now as annotations.
  Propagation(Block& body, ArrayRef<dist::MeshAttr> meshes);

  /// Gives every value a sharding, afresh on each call. Where a weight and the data want an axis
  /// for different dimensions, the data has its way, unless the axis is among `weightsFirst`.
  void run(const DenseSet<StringAttr>& weightsFirst);
  /// About how many elements a rank sends in a step, under those shardings.
  int64_t traffic() const;
  /// Has each value's location say from which annotations its splits come.
  void recordOrigins() const;

 private:
  struct State {
    const dist::Interned* sharding = nullptr;
    SmallVector<bool, 8> open;  // Per dimension.
    dist::ShardingAttr annotation;
    SmallVector<Operation*, 4> origins;  // Per axis: the op whose annotation gave it, or null.
  };
  using Filter = function_ref<const dist::Interned*(size_t position, Value tensor)>;

  void claimForExperts(Operation* op);
  /// The part of a value's sharding that it has from weights, over the axes where those go first.
  const dist::Interned* givenByWeights(Value value) const;
  void spread(Filter offer);
  /// Extends the op's tensors by what `offer` says of each. Returns those that it changed.
  SmallVector<Value> spreadThrough(Operation* op, Filter offer);
  void inheritOrigins(Value value, Operation* op, Filter offer);
  void settle(Operation* op);

  SmallVector<Operation*> ops_;
  DenseMap<Operation*, const nn::FactorRule*> rules_;  // Filled on first use.
  DenseMap<Value, State> initial_;
  DenseMap<Value, State> states_;
  DenseSet<StringAttr> weightsFirst_;
  Gotten gotten_;
};

}  // namespace meshwright
