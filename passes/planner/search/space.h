// What the user has fixed, and the layouts that this leaves.
#pragma once

#include "passes/pipeline/pipeline.pb.h"
#include "passes/planner/search/layout.h"
#include "passes/zero/zero.pb.h"

namespace meshwright::planner {

struct Space {
  /// One that the plan or the model speaks of.
  struct NamedAxis {
    std::string name;
    int64_t size = 0;  // 0 if it is open.
    bool splitsWeights = false;
    bool splitsInputs = false;
    bool isMarked = false;
  };

  int64_t ranks = 1;
  std::vector<NamedAxis> axes;
  bool isMeshFixed = false;
  /// A `local_map` sees the layout, so another mark could change the result.
  bool mayMark = true;
  bool mayRecompute = true;
  /// The fields that these have are fixed.
  plan::Pipeline pipeline;
  std::optional<plan::Zero> zero;

  bool isZeroAxis(const std::string& name) const;
};

/// For each shape of the mesh and each use of its axes. No two are equal.
std::vector<Layout> findLayouts(const Space& space, const Graph& graph, const CostModel& model);

/// The ways to map a layout's axes to nodes.
std::vector<AxisOrder> ordersOf(const Layout& layout, const Space& space, const CostModel& model);

}  // namespace meshwright::planner
