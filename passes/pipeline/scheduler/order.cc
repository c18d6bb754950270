#include "passes/pipeline/scheduler/order.h"

#include <algorithm>
#include <numeric>

namespace meshwright::pipeline {

Sweep::Sweep(const std::vector<Task>& tasks, int microBatches)
    : tasks(tasks), microBatches(microBatches) {
  for (int task = 0; task < taskCount(); ++task) {
    int device = tasks[task].device;
    if (device >= deviceCount()) tasksOn.resize(device + 1);
    tasksOn[device].push_back(task);
  }
}

int Sweep::lastNeed(int task) const {
  int last = kNoTask;
  for (const Task::Need& need : tasks[task].needs) last = std::max(last, need.task);
  return last;
}

Playback play(const Sweep& sweep, const Order& order) {
  constexpr double kNotYet = -1;
  PerCall<double> ends(sweep, kNotYet);
  std::vector<double> first(order.size()), clock(order.size());
  Playback result;
  result.calls.reserve(sweep.tasks.size() * sweep.microBatches);
  result.done.resize(order.size());

  // A device runs until it lacks a result, and is tried again when that task next finishes.
  std::vector<std::vector<int>> waitingFor(sweep.tasks.size());
  std::vector<int> awake(order.size());
  std::iota(awake.rbegin(), awake.rend(), 0);
  auto runNext = [&](int device) {
    Entry call = order[device][result.done[device]];
    const Task& task = sweep.tasks[call.task];
    double begin = clock[device];
    for (const Task::Need& need : task.needs) {
      double end = ends[{need.task, call.microBatch}];
      if (end == kNotYet) {
        waitingFor[need.task].push_back(device);
        return false;
      }
      begin = std::max(begin, end + need.latency);
    }
    if (result.done[device]++ == 0) first[device] = begin;
    ends[call] = clock[device] = begin + task.time;
    result.calls.push_back({call.task, call.microBatch, begin, clock[device]});
    awake.insert(awake.end(), waitingFor[call.task].begin(), waitingFor[call.task].end());
    waitingFor[call.task].clear();
    return true;
  };
  while (!awake.empty()) {
    int device = awake.back();
    awake.pop_back();
    while (result.done[device] < order[device].size() && runNext(device)) {
    }
  }

  for (size_t device = 0; device < order.size(); ++device) {
    result.longestSpan = std::max(result.longestSpan, clock[device] - first[device]);
    result.end = std::max(result.end, clock[device]);
  }
  return result;
}

int64_t peakBytes(const Sweep& sweep, const Row& row) {
  int64_t held = 0, peak = 0;
  for (Entry call : row) {
    held += sweep.tasks[call.task].bytes;
    peak = std::max(peak, held);
  }
  return peak;
}

std::vector<int64_t> peakBytes(const Sweep& sweep, const Order& order) {
  std::vector<int64_t> peaks;
  peaks.reserve(order.size());
  for (const Row& row : order) peaks.push_back(peakBytes(sweep, row));
  return peaks;
}

}  // namespace meshwright::pipeline
