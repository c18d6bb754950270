// Rough times of a graph's ops and reshards, on the rank that has the most to do.
#pragma once

#include "llvm/ADT/SmallVector.h"
#include "passes/planner/search/graph.h"

namespace meshwright::planner {

/// An op is split so over `count` ranks, or micro-batches.
struct Part {
  const Split* split;
  int64_t count;
};
using Parts = llvm::SmallVector<Part, 4>;

/// The largest block of `size` over `count`, as a share of it.
double blockShare(int64_t size, int64_t count);
double workShare(const Parts& parts);
double resultShare(const Parts& parts);

struct PassTimes {
  double forward = 0;
  double backward = 0;
  double weights = 0;  // Their gradients.

  double total() const { return forward + backward + weights; }
  void add(const PassTimes& other, double factor = 1);
};

/// Whether a user that is split so leaves each rank a partial gradient of its operand.
inline bool leavesPartialGradient(const Split& split, int operand) {
  return split.sumsGradients || (!split.isWhole() && split.operands[operand].isWhole());
}

/// Whether the result of one split is, as it lies, the operand that the other needs.
bool liesAlike(const Cut& made, const Cut& needed, int64_t count);

class OpCosts {
 public:
  OpCosts(const Graph& graph, const CostModel& model);

  PassTimes compute(const Op& op, const Parts& parts) const;
  PassTimes halo(const Op& op, const Split& split, double bytes, Spread spread) const;
  /// Along one axis, for a value of which the other axes leave `bytes`. It does not count the
  /// reduction of a weight's partial gradient, which happens once in a step.
  PassTimes reshard(const Edge& edge, const Split& from, const Split& to, double bytes,
                    Spread spread) const;
  bool reducesWeightGradient(const Edge& edge, const Split& from, const Split& to) const;
  double update(double elements) const;
  double stream(double bytes) const { return model_.memoryBound(bytes, reach_); }
  /// With its gradient and optimizer state.
  double stateBytes(const Op& op) const;

 private:
  const Graph& graph_;
  const CostModel& model_;
  double reach_ = 0;
};

}  // namespace meshwright::planner
