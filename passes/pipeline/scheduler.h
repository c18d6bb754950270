// Puts the tasks of a sweep over the micro-batches in order. It knows nothing of MLIR.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace meshwright::pipeline {

/// Work that a device does once for each micro-batch.
struct Task {
  enum class Kind : uint8_t {
    Forward,
    Backward,  // Any pass of a derivative that another task needs.
    Weight,    // Work that feeds only sums over the micro-batches. No task needs it.
  };
  struct Need {
    int task;            // An earlier one, for the same micro-batch.
    double latency = 0;  // It delays the task, and occupies neither device.
  };

  int device = 0;
  Kind kind = Kind::Forward;
  double time = 0;
  /// The bytes of a micro-batch that the device holds after the task, less those before. They add
  /// up to 0 on each device.
  int64_t bytes = 0;
  std::vector<Need> needs;
};

struct Policy {
  /// fthenb, 1f1b, vpp, zb-h1, zb-h2, zb-v, auto, or table.
  std::string name = "1f1b";
  /// For `table`, a row per device, such as "F0 F1 B0 F2 B1 W0 ...".
  std::vector<std::string> table;
  /// For `auto`, the most that `Task::bytes` may add up to on each device. Empty is no limit.
  std::vector<int64_t> mostBytes;
  /// Whether the table also serves other sweeps, so that it may name tasks that this one lacks.
  bool isShared = false;

  /// If not, the caller leaves no Weight task, but makes that work part of the Backward one.
  bool splitsWeights() const;
};

struct Call {
  int task;
  int microBatch;
  double begin;
  double end;
};

struct Timeline {
  std::vector<Call> calls;  // By `begin`; each comes after those that it needs.
  /// Idle time over total time, where the total is the longest span of any device.
  double bubbleRate = 0;
  std::vector<int64_t> peakBytes;  // By device.
  std::string name;                // The policy, or the one that `auto` chose.
  /// If not empty: the same calls, at times that count rounds in which all devices are in step.
  /// Transfers that follow these find both ends between two calls, so neither end's queue is held.
  std::vector<Call> inRounds;
};

/// Any acyclic list of tasks has a schedule under every policy but `table`. The error for a table
/// that can never finish prints the cycle.
absl::StatusOr<Timeline> schedule(const std::vector<Task>& tasks, int microBatches,
                                  const Policy& policy);

}  // namespace meshwright::pipeline
