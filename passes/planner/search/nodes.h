// The steps from a module to its `Graph`, which only trace.cc puts together.
#pragma once

#include "dialects/dist/ops.h"
#include "passes/planner/search/graph.h"

namespace meshwright::planner {

/// One op of the model, before repetitions are folded.
struct Node {
  Op op;
  nn::FactorRule rule;
  SmallVector<int, 3> operands;  // Earlier nodes, or -1 for constants.
  int layer = -1;
  bool fromState = false;
  Operation* source = nullptr;  // Null for a fork.
};

/// Which values need gradients or are kept for them, and what their ops cost.
class Workload {
 public:
  /// Replaces the composites of `body` by their definitions.
  Workload(Block& body, Type precision, bool trains);

  /// Fills in all of `node` that needs no knowledge of other nodes.
  void describe(Operation* op, Node& node) const;

 private:
  void findKeptValues(Block& body);
  void keep(Value value);
  void decompose(Block& body);
  double bytesOf(Value value) const;
  double trafficOf(Operation* op) const;
  void describeWork(Operation* op, Op& described) const;

  Type precision_;
  DenseSet<Value> active_;
  DenseSet<Value> kept_;
  DenseSet<Operation*> inner_;  // Of a composite's definition, but for its result.
};

/// Gives each op its splits: those of its rule's factors, and the finer ones that its neighbours
/// suggest, such as whole heads or the parts of a fused weight. `originals` has a node for each op.
void findSplits(Graph& graph, ArrayRef<const Node*> originals);

}  // namespace meshwright::planner
