// A predicted step in the trace format of `dist-run --trace`.
#pragma once

#include <string>

#include "passes/planner/simulator/prediction.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

/// Each class of ranks has a track, and another for its transfers.
std::string timelineJson(const program::Program& program, const Prediction& prediction,
                         const std::string& clusterName);

}  // namespace meshwright::planner
