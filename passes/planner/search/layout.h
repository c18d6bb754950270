// How a mesh splits each op, and the search for that.
#pragma once

#include "passes/planner/search/graph.h"

namespace meshwright::planner {

/// What an axis is used for. Each restricts the splits, or puts a price on memory, so that together
/// they give a few good layouts that differ.
enum class Use : uint8_t {
  Stages,
  Copies,   // Nothing is split.
  Batch,    // The batch is split, and no weight.
  Context,  // Neither is split.
  Weights,  // The batch is not split.
  LeanWeights,
  LeanestWeights,
  Anything,
};

struct Axis {
  std::string name;  // Empty until it has one, unless it is the user's.
  int64_t size = 1;
  Use use = Use::Copies;
  std::vector<int> splits;    // By op.
  bool dividesState = false;  // Whether ZeRO would use it.
};

struct Layout {
  std::vector<Axis> axes;

  int64_t stages() const;
};

/// By bytes.
double splitShareOfWeights(const Axis& axis, const Graph& graph);

/// The mesh's axes, outermost first, as positions in a layout.
using AxisOrder = std::vector<int>;

/// By axis: over how many nodes a group along it lies.
std::vector<Spread> spreadsOf(const Layout& layout, const AxisOrder& order, int ranksPerNode);

/// Fills in the axes' splits, one axis after another. Given those before it, each gets the splits
/// that cost least.
void chooseSplits(Layout& layout, const Graph& graph, const CostModel& model);

}  // namespace meshwright::planner
