#include "passes/pipeline/scheduler/pattern.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace meshwright::pipeline {
namespace {

/// For each task, the longest path to it, if a need from one task to another is `length` long.
template <typename Length>
std::vector<int64_t> longestPaths(const Sweep& sweep, Length length) {
  std::vector<int64_t> paths(sweep.tasks.size());
  for (int task = 0; task < sweep.taskCount(); ++task) {
    for (const Task::Need& need : sweep.tasks[task].needs) {
      int64_t step = length(sweep.tasks[need.task], sweep.tasks[task]);
      paths[task] = std::max(paths[task], paths[need.task] + step);
    }
  }
  return paths;
}

bool isForward(const Task& task) { return task.kind == Task::Kind::Forward; }

/// Whether a result passes between the last device and the first, to the next virtual stage.
bool wrapsAround(const Task& from, const Task& to, int devices) {
  int rise = to.device - from.device;
  if (rise == 0 || std::abs(rise) != devices - 1) return false;
  if (isForward(to)) return rise < 0;
  // Higher derivatives go round both ways, which two devices cannot tell from going back.
  return rise > 0 || devices > 2;
}

}  // namespace

Order orderOf(const Sweep& sweep, const Pattern& pattern) {
  Order order(sweep.deviceCount());
  auto isEarlier = [&](Entry a, Entry b) {
    return pattern.entries[a.microBatch] + pattern.lags[a.task] <
           pattern.entries[b.microBatch] + pattern.lags[b.task];
  };
  Row calls(sweep.microBatches), merged;
  for (int device = 0; device < sweep.deviceCount(); ++device) {
    std::vector<int> tasks = sweep.tasksOn[device];
    std::ranges::stable_sort(tasks, {}, [&](int task) {
      return sweep.isWeight(task) ? std::pair(sweep.lastNeed(task), 1) : std::pair(task, 0);
    });
    Row& row = order[device];
    for (int task : tasks) {
      for (int i = 0; i < sweep.microBatches; ++i) calls[i] = {task, i};
      merged.resize(row.size() + calls.size());
      std::merge(row.begin(), row.end(), calls.begin(), calls.end(), merged.begin(), isEarlier);
      row.swap(merged);
    }
  }
  return order;
}

// With one round for each step down, a device may run behind the one below it by anything from its
// longest task on the way up to a round less its longest on the way down. Such a delay always
// exists between like devices, so the pipeline fills however many passes there are.
Pattern alternating(const Sweep& sweep, double slack) {
  Pattern pattern;
  pattern.lags = longestPaths(
      sweep, [](const Task& from, const Task& to) { return std::max(0, from.device - to.device); });
  for (int64_t& lag : pattern.lags) lag = static_cast<int64_t>(lag * slack);
  pattern.entries.resize(sweep.microBatches);
  std::iota(pattern.entries.begin(), pattern.entries.end(), 0);
  return pattern;
}

Pattern zeroBubble(const Sweep& sweep, int slack) {
  Pattern pattern = alternating(sweep, slack);
  for (int task = 0; task < sweep.taskCount(); ++task) {
    if (sweep.isWeight(task)) pattern.lags[task] += int64_t{slack} * sweep.tasks[task].device;
  }
  return pattern;
}

Pattern forwardThenBackward(const Sweep& sweep) {
  Pattern pattern = alternating(sweep);
  int64_t forwardRounds = std::ranges::max(pattern.lags) + sweep.microBatches;
  std::vector<bool> isLate(sweep.tasks.size());
  for (int task = 0; task < sweep.taskCount(); ++task) {
    isLate[task] = !isForward(sweep.tasks[task]) ||
                   std::ranges::any_of(sweep.tasks[task].needs, [&](const Task::Need& need) {
                     return static_cast<bool>(isLate[need.task]);
                   });
    if (isLate[task]) pattern.lags[task] += forwardRounds;
  }
  return pattern;
}

// A round holds one call of each pass. A result takes a round to the next device and `lap` rounds
// to come back to the same one, by which time that has done the rest of the group.
Pattern interleaved(const Sweep& sweep) {
  int devices = sweep.deviceCount();
  int groups = std::max(1, sweep.microBatches / devices);
  int lap = std::max(devices, (sweep.microBatches + groups - 1) / groups);
  std::vector<int64_t> wraps = longestPaths(sweep, [&](const Task& from, const Task& to) {
    return isForward(to) && wrapsAround(from, to, devices);
  });
  // Only whole laps count: the way back of a V is none, nor is a head on the first device.
  int64_t laps = 1;
  for (int task : sweep.tasksOn.back()) {
    if (isForward(sweep.tasks[task])) laps = std::max(laps, wraps[task] + 1);
  }

  Pattern pattern;
  pattern.lags = longestPaths(sweep, [&](const Task& from, const Task& to) {
    if (from.device == to.device) return 0;
    return laps > 1 && wrapsAround(from, to, devices) ? lap - (devices - 1) : 1;
  });
  for (int group = 0; group < groups; ++group) {
    int size = sweep.microBatches / groups + (group < sweep.microBatches % groups ? 1 : 0);
    for (int i = 0; i < size; ++i) pattern.entries.push_back(group * laps * lap + i);
  }
  return pattern;
}

std::vector<Call> callsInRounds(const Sweep& sweep, const Pattern& pattern) {
  constexpr double kHalf = 0.5;
  std::vector<Call> calls;
  for (const Row& row : orderOf(sweep, pattern)) {
    double begin = 0;
    for (const auto [task, microBatch] : row) {
      const auto round = static_cast<double>(pattern.entries[microBatch] + pattern.lags[task]);
      begin = std::max(begin, round + (isForward(sweep.tasks[task]) ? 0 : kHalf));
      calls.push_back({task, microBatch, begin, begin + kHalf});
    }
  }
  // Even devices send first. In the order of the ring, each transfer would wait for the one before.
  std::ranges::stable_sort(calls, {}, [&](const Call& call) {
    return std::pair(call.begin, sweep.tasks[call.task].device % 2);
  });
  return calls;
}

}  // namespace meshwright::pipeline
