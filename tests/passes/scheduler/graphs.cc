#include "tests/passes/scheduler/graphs.h"

#include <algorithm>
#include <cmath>

namespace meshwright::pipeline {

using Kind = Task::Kind;

std::vector<Task> Chain::tasks(bool splitsWeights) const {
  std::vector<Task> list;
  std::vector<std::pair<int, int>> weights;  // A Backward task, and how many chunks it covers.
  const int chunks = static_cast<int>(devices.size());
  for (int pass = 0; pass < passes; ++pass) {
    const bool isLast = pass > 0 && pass == passes - 1;
    for (int step = 0; step < chunks; ++step) {
      Task task{devices[pass % 2 == 0 ? step : chunks - 1 - step],
                pass == 0 ? Kind::Forward : Kind::Backward, pass == 0 ? forward : backward};
      if (pass == 0 && passes > 1) task.bytes = 2;
      if (isLast) task.bytes = splitsWeights ? -1 : -2;
      if (isLast && !splitsWeights) task.time += weight;
      const bool followsOn = !list.empty() && list.back().device == task.device;
      if (merged && followsOn && list.back().kind == task.kind) {
        list.back().time += task.time;
        list.back().bytes += task.bytes;
      } else {
        const int previous = static_cast<int>(list.size()) - 1;
        if (previous >= 0) task.needs.push_back({previous, followsOn ? 0 : latency});
        list.push_back(task);
      }
      if (!isLast || !splitsWeights) continue;
      const int owner = static_cast<int>(list.size()) - 1;
      if (weights.empty() || weights.back().first != owner) weights.emplace_back(owner, 0);
      ++weights.back().second;
    }
  }
  if (merged && !weights.empty()) {
    list.back().kind = Kind::Weight;
    list.back().time += weight * weights.back().second;
    list.back().bytes -= weights.back().second;
    weights.pop_back();
  }
  for (auto [owner, count] : weights) {
    list.push_back({list[owner].device, Kind::Weight, weight * count, -count, {{owner}}});
  }
  return list;
}

std::vector<int> roundRobin(int devices, int chunksEach) {
  std::vector<int> chunks(static_cast<size_t>(devices) * chunksEach);
  for (int i = 0; int& device : chunks) device = i++ % devices;
  return chunks;
}

std::vector<int> shapeV(int devices) {
  std::vector<int> chunks = roundRobin(devices);
  for (int device = devices - 1; device >= 0; --device) chunks.push_back(device);
  return chunks;
}

testing::AssertionResult isValid(const std::vector<Task>& tasks, int microBatches,
                                 const Timeline& timeline) {
  if (timeline.calls.size() != tasks.size() * microBatches) {
    return testing::AssertionFailure() << "it has " << timeline.calls.size() << " calls";
  }
  const size_t devices = std::ranges::max(tasks, {}, &Task::device).device + 1;
  std::vector<double> first(devices, -1), clock(devices), ends(timeline.calls.size(), -1);
  std::vector<int64_t> held(devices), peak(devices);
  double latestBegin = 0, busy = 0, span = 0;
  for (const Call& call : timeline.calls) {
    const Task& task = tasks.at(call.task);
    const auto endOf = [&](int index) -> double& {
      return ends.at(call.microBatch * tasks.size() + index);
    };
    const auto fault = [&] {
      return testing::AssertionFailure() << "task " << call.task << " of " << call.microBatch;
    };
    if (endOf(call.task) >= 0) return fault() << " comes twice";
    if (call.begin < latestBegin) return fault() << " is out of order";
    if (call.begin < clock[task.device]) return fault() << " overlaps another";
    if (call.end != call.begin + task.time) return fault() << " has the wrong length";
    for (const Task::Need& need : task.needs) {
      if (endOf(need.task) < 0 || call.begin < endOf(need.task) + need.latency) {
        return fault() << " comes before task " << need.task;
      }
    }
    latestBegin = call.begin;
    if (first[task.device] < 0) first[task.device] = call.begin;
    endOf(call.task) = clock[task.device] = call.end;
    peak[task.device] = std::max(peak[task.device], held[task.device] += task.bytes);
    busy += task.time;
    span = std::max(span, call.end - first[task.device]);
  }
  if (peak != timeline.peakBytes) return testing::AssertionFailure() << "its peaks are wrong";
  if (std::abs(timeline.bubbleRate - (span > 0 ? 1 - busy / devices / span : 0)) > 1e-9) {
    return testing::AssertionFailure() << "its bubble rate is not " << timeline.bubbleRate;
  }
  return testing::AssertionSuccess();
}

Timeline scheduled(const std::vector<Task>& tasks, int microBatches, const Policy& policy) {
  absl::StatusOr<Timeline> timeline = schedule(tasks, microBatches, policy);
  EXPECT_EQ(timeline.status(), absl::OkStatus());
  if (!timeline.ok()) return {};
  EXPECT_TRUE(isValid(tasks, microBatches, *timeline)) << policy.name;
  return *std::move(timeline);
}

Timeline scheduled(const Chain& chain, int microBatches, const Policy& policy) {
  return scheduled(chain.tasks(policy.splitsWeights()), microBatches, policy);
}

double idleTime(const std::vector<Task>& tasks, const Timeline& timeline) {
  const size_t devices = timeline.peakBytes.size();
  std::vector<double> first(devices, -1), span(devices), busy(devices);
  for (const Call& call : timeline.calls) {
    const int device = tasks[call.task].device;
    if (first[device] < 0) first[device] = call.begin;
    span[device] = call.end - first[device];
    busy[device] += call.end - call.begin;
  }
  const size_t longest = std::ranges::max_element(span) - span.begin();
  return span[longest] - busy[longest];
}

std::string rowOf(const std::vector<Task>& tasks, const Timeline& timeline, int device) {
  std::string row;
  for (const Call& call : timeline.calls) {
    const Task& task = tasks[call.task];
    if (task.device != device) continue;
    const auto earlier = std::count_if(tasks.begin(), tasks.begin() + call.task, [&](auto& other) {
      return other.device == device && other.kind == task.kind;
    });
    if (!row.empty()) row += ' ';
    row += "FBW"[static_cast<int>(task.kind)] + std::to_string(call.microBatch);
    if (earlier > 0) row += "." + std::to_string(earlier + 1);
  }
  return row;
}

}  // namespace meshwright::pipeline
