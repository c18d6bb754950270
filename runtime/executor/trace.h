// When each rank ran each task call, instruction and transfer.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/comm/process_group.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

// Later events of a rank are dropped, which bounds the memory and the file.
inline constexpr size_t kMostTraceEvents = 200'000;

struct TraceEvent {
  const program::TaskCall* call;
  const program::Instruction* instruction;  // For a wait, its Start.
  bool isWait;
  bool beginsCall;
  Clock::time_point begin;
  Clock::time_point end;
};

struct RankTrace {
  int rank;
  std::span<const TraceEvent> events;
};

// In Chrome's trace format, which Perfetto reads. Atomic. Every process gives its own ranks, and
// the first writes the file.
absl::Status writeTraceFile(const std::string& path, const program::Program& program,
                            std::span<const RankTrace> ranks, ProcessGroup& processes);

}  // namespace meshwright
