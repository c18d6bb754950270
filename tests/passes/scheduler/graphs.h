// Graphs of tasks to schedule, and what must hold of any schedule.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "passes/pipeline/scheduler.h"

namespace meshwright::pipeline {

inline std::vector<std::string> policyNames() {
  return {"fthenb", "1f1b", "vpp", "zb-h1", "zb-h2", "zb-v"};
}

/// A chain of chunks. Each holds 2 bytes from its forward task, and 1 after its backward task.
struct Chain {
  std::vector<int> devices;  // By chunk.
  double forward = 1;
  double backward = 1;
  double weight = 1;
  double latency = 0;
  int passes = 2;  // They go up and down the chain in turn.
  /// As the compiler makes them: work that follows on within a device is one task, and the end of
  /// the last pass, which nothing needs, is a Weight task.
  bool merged = false;

  std::vector<Task> tasks(bool splitsWeights) const;
};

std::vector<int> roundRobin(int devices, int chunksEach = 1);
std::vector<int> shapeV(int devices);

/// Fails unless each call comes once, after its needs, and alone on its device, and the figures are
/// those of the calls.
testing::AssertionResult isValid(const std::vector<Task>& tasks, int microBatches,
                                 const Timeline& timeline);

/// Also checks that it is valid.
Timeline scheduled(const std::vector<Task>& tasks, int microBatches, const Policy& policy);
Timeline scheduled(const Chain& chain, int microBatches, const Policy& policy);

/// The longest span of any device, less that device's work.
double idleTime(const std::vector<Task>& tasks, const Timeline& timeline);

/// As in a table: "F0 F1 B0 F0.2".
std::string rowOf(const std::vector<Task>& tasks, const Timeline& timeline, int device);

}  // namespace meshwright::pipeline
