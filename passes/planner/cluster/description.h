// The presets, and what makes a description of a cluster valid.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/planner/cluster/cluster.pb.h"

namespace meshwright::planner {

inline constexpr int kClusterVersion = 1;
/// The name of this machine's calibration.
inline constexpr std::string_view kLocalCluster = "local";

std::vector<std::string> presetNames();
std::optional<plan::Cluster> presetCluster(std::string_view name);

/// `base`, with the fields that `changes` gives. A table replaces the one of its name.
plan::Cluster derivedCluster(plan::Cluster base, const plan::Cluster& changes);

struct ClusterFault {
  std::string field;  // The top-level one that holds it.
  std::string message;
};

/// The first reason why a `CostModel` cannot use the cluster.
std::optional<ClusterFault> findFault(const plan::Cluster& cluster);

/// In text format, as a file that can be named as a cluster.
std::string clusterText(const plan::Cluster& cluster);

}  // namespace meshwright::planner
