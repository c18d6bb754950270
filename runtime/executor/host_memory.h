// Finds out whether the ranks fit in their machines' memory, before any of them is loaded.
#pragma once

#include "absl/status/status.h"
#include "runtime/comm/process_group.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

// Counts the ranks' tables of instructions and, on the CPU, their arenas. Processes that share a
// machine or a control group count together. All call it, with a valid program, and get one answer.
absl::Status checkHostMemory(const program::Program& program, ProcessGroup& processes);

}  // namespace meshwright
