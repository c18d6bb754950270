// Times instructions on the runtime's CPU device, with every core busy, as they are in a run.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

/// Its operands have offsets in the workbench's arena, and no slots.
struct Probe {
  program::Instruction instruction;
  /// Run i takes each operand `advance[operand] * (i % laps)` bytes further on.
  std::vector<uint64_t> advance;
  int64_t laps = 1;
};

/// Where operands go, so that no probe reads what another has written many times over.
inline constexpr uint64_t kReadRegion = 0;
inline constexpr uint64_t kWrittenRegion = 4 << 20;
inline constexpr uint64_t kSweptRegion = 8 << 20;

/// Lays one probe's operands out in the first two regions.
class OperandPlacer {
 public:
  void place(program::Operand& operand, uint64_t bytes, bool isWritten);

 private:
  uint64_t read_ = kReadRegion;
  uint64_t written_ = kWrittenRegion;
};

struct Timings {
  std::vector<double> seconds;  // Of one run of each probe.
  double lag = 0;               // How much longer than the mean the slowest device took.
  double coreShare = 1;         // How much of the time the threads had their cores.
};

/// Each of `devices` devices, with `threads` threads, runs all the probes several times over.
/// `kernels` is the program whose kernels they launch.
absl::StatusOr<Timings> timeProbes(const program::Program& kernels,
                                   const std::vector<Probe>& probes, int devices, int threads = 1);

double median(std::vector<double> samples);

}  // namespace meshwright::planner
