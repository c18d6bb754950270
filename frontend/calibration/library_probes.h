// The products, convolutions and attention that fill a CPU's tables.
#pragma once

#include "frontend/calibration/workbench.h"
#include "passes/planner/cluster/tables.h"

namespace meshwright::planner {

/// A table with its axes and no times yet.
plan::Cluster::Table emptyTable(TableId id, const std::vector<std::vector<double>>& axes);

/// Appends the tables to `cpu`, and to `probes` one for each of their points, in order.
void addLibraryProbes(plan::Cluster::Cpu& cpu, std::vector<Probe>& probes);

/// `layout` is 0 for NN, 1 for NT and 2 for TN.
Probe productProbe(program::DataType type, int layout, int64_t m, int64_t n, int64_t k);

}  // namespace meshwright::planner
