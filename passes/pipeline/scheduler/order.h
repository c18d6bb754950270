// A schedule is an order of calls for each device. This file says what an order costs.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/pipeline/scheduler.h"

namespace meshwright::pipeline {

inline constexpr int kNoTask = -1;

/// What is to be put in order.
struct Sweep {
  Sweep(const std::vector<Task>& tasks, int microBatches);

  int deviceCount() const { return static_cast<int>(tasksOn.size()); }
  int taskCount() const { return static_cast<int>(tasks.size()); }
  bool isWeight(int task) const { return tasks[task].kind == Task::Kind::Weight; }
  /// kNoTask if it needs none.
  int lastNeed(int task) const;

  const std::vector<Task>& tasks;
  int microBatches;
  std::vector<std::vector<int>> tasksOn;  // By device, in the order of `tasks`.
};

struct Entry {
  int task;
  int microBatch;
};
using Row = std::vector<Entry>;
using Order = std::vector<Row>;  // By device.

/// A value for each call of a sweep.
template <typename T>
class PerCall {
 public:
  PerCall(const Sweep& sweep, T initial)
      : stride_(sweep.microBatches), values_(sweep.tasks.size() * stride_, initial) {}

  T& operator[](Entry call) { return values_[call.task * stride_ + call.microBatch]; }
  const T& operator[](Entry call) const { return values_[call.task * stride_ + call.microBatch]; }

 private:
  size_t stride_;
  std::vector<T> values_;
};

/// An order played out, with every call as early as its device and its needs allow.
struct Playback {
  std::vector<Call> calls;   // Each after its needs, and after those before it in its row.
  std::vector<size_t> done;  // By device. Less than the row's length if the order gets stuck.
  double longestSpan = 0;    // From a device's first call to the end of its last.
  double end = 0;
};

Playback play(const Sweep& sweep, const Order& order);

int64_t peakBytes(const Sweep& sweep, const Row& row);
std::vector<int64_t> peakBytes(const Sweep& sweep, const Order& order);

}  // namespace meshwright::pipeline
