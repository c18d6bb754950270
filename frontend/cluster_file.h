// Finds the cluster that a plan names: a preset, a file or this machine.
#pragma once

#include "frontend/plan/plan_file.h"
#include "passes/planner/cluster/cluster.pb.h"

namespace meshwright {

/// Complete and checked. The first use of this machine measures it, which takes a few seconds.
FailureOr<plan::Cluster> clusterOf(MLIRContext& context, const PlanFile& plan, bool forCuda);

/// Refuses a named file that is missing or wrong, even if nothing is going to be predicted.
LogicalResult checkCluster(MLIRContext& context, const PlanFile& plan);

/// A preset's name in lower case, or else the path from `folder` as an absolute one.
std::string resolveCluster(const std::string& name, const std::string& folder);

}  // namespace meshwright
