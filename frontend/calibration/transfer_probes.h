// Times the transfers between ranks that are threads of one process.
#pragma once

#include "absl/status/status.h"
#include "passes/planner/cluster/cluster.pb.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

/// Fills in the tables of transfers, `within_node` and `wake_us`. `program` is any for the CPU.
absl::Status measureTransfers(const program::Program& program, plan::Cluster& cluster);

}  // namespace meshwright::planner
