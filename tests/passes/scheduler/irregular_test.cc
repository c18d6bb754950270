// Graphs as the compiler finds them: merged tasks, side tasks, more passes, and anything at all.
#include <algorithm>
#include <random>
#include <ranges>

#include "tests/passes/scheduler/graphs.h"

namespace meshwright::pipeline {
namespace {

using Kind = Task::Kind;

// In a full pipeline, more micro-batches add neither idle time nor memory.
void expectFull(const std::vector<Task>& tasks, const std::string& name) {
  const Timeline few = scheduled(tasks, 64, {name});
  const Timeline many = scheduled(tasks, 192, {name});
  EXPECT_LE(idleTime(tasks, many), idleTime(tasks, few) + 1e-6) << name;
  if (name != "fthenb") EXPECT_EQ(many.peakBytes, few.peakBytes) << name;
}

TEST(Scheduler, FillsThePipelineWithAnyNumberOfPasses) {
  for (int p : {1, 2, 4}) {
    for (int passes : {2, 4, 6}) {
      for (const std::vector<int>& devices : {roundRobin(p), roundRobin(p, 2), shapeV(p)}) {
        for (const std::string& name : policyNames()) {
          SCOPED_TRACE(testing::PrintToString(devices) + " in " + std::to_string(passes));
          const Chain chain{devices, 2, 3, 1, 0, passes, true};
          const std::vector<Task> tasks = chain.tasks(Policy{name}.splitsWeights());
          expectFull(tasks, name);
          // No worse than filling and draining once with all of a device's work.
          const double work = (3.0 * passes) * static_cast<double>(devices.size()) / p;
          EXPECT_LE(idleTime(tasks, scheduled(tasks, 48, {name})), (p - 1) * work) << name;
        }
      }
    }
  }
}

TEST(Scheduler, KeepsTheOrderOf1F1BAmongSkipsAndSideTasks) {
  const std::vector<Task> tasks = {
      {0, Kind::Forward, 4, 1},
      {2, Kind::Forward, 0, 0},  // A mask from the labels.
      {1, Kind::Forward, 4, 1, {{0}}},
      {2, Kind::Forward, 4, 1, {{0}, {1}, {2}}},
      {2, Kind::Backward, 8, -1, {{3}}},
      {1, Kind::Backward, 8, -1, {{2}, {4}}},
      {0, Kind::Backward, 8, -1, {{0}, {4}, {5}}},
  };
  const Timeline timeline = scheduled(tasks, 4, {"1f1b"});
  EXPECT_EQ(rowOf(tasks, timeline, 0), "F0 F1 F2 B0 F3 B1 B2 B3");
  EXPECT_EQ(rowOf(tasks, timeline, 2), "F0 F0.2 B0 F1 F1.2 B1 F2 F2.2 B2 F3 F3.2 B3");
  EXPECT_EQ(idleTime(tasks, timeline), 2 * 12);
}

TEST(Scheduler, FillsThePipelineWithTwoTowers) {
  const std::vector<Task> tasks = {
      {0, Kind::Forward, 1, 1},
      {1, Kind::Forward, 1, 1},
      {2, Kind::Forward, 1, 1, {{0}, {1}}},
      {2, Kind::Backward, 2, -1, {{2}}},
      {1, Kind::Backward, 2, -1, {{1}, {3}}},
      {0, Kind::Backward, 2, -1, {{0}, {3}}},
  };
  for (const std::string& name : policyNames()) expectFull(tasks, name);
}

std::vector<Task> randomTasks(std::mt19937& random) {
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  const int devices = 1 + below(5);
  const int count = 1 + below(16);
  const int forwards = 1 + below(count);
  std::vector<Task> tasks;
  std::vector<int> needable;
  std::vector<int64_t> held(devices);
  for (int index = 0; index < count; ++index) {
    Task task{below(devices), index < forwards ? Kind::Forward : Kind::Backward, 0.7 * below(5)};
    if (index > 0 && below(5) == 0) task.kind = static_cast<Kind>(below(3));
    task.bytes = below(8) - std::min<int64_t>(held[task.device], below(12));
    held[task.device] += task.bytes;
    for (int needs = needable.empty() ? 0 : below(4); needs > 0; --needs) {
      const int need = below(2) == 0 ? needable.back() : needable[below(needable.size())];
      task.needs.push_back({need, 0.3 * below(3)});
    }
    if (task.kind != Kind::Weight) needable.push_back(index);
    tasks.push_back(task);
  }
  for (Task& task : std::views::reverse(tasks)) task.bytes -= std::exchange(held[task.device], 0);
  return tasks;
}

// Starts with no memory, and gives each stage what the error asks for, once.
void followAdviceOnMemory(const std::vector<Task>& tasks, int microBatches) {
  Policy policy{"auto"};
  policy.mostBytes.resize(std::ranges::max(tasks, {}, &Task::device).device + 1);
  for (size_t round = 0; round < policy.mostBytes.size(); ++round) {
    const absl::Status status = schedule(tasks, microBatches, policy).status();
    if (status.ok()) break;
    const std::string message(status.message());
    const auto numberAfter = [&](const std::string& word) {
      return std::stoi(message.substr(message.find(word) + word.size()));
    };
    policy.mostBytes.at(numberAfter("stage ")) += numberAfter("give it ");
  }
  const Timeline best = scheduled(tasks, microBatches, policy);
  EXPECT_TRUE(std::ranges::equal(best.peakBytes, policy.mostBytes, std::less_equal()));
}

TEST(Scheduler, SchedulesAnyGraph) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::vector<Task> tasks = randomTasks(random);
    const int microBatches = 1 + static_cast<int>(random() % (seed % 16 == 0 ? 100 : 12));
    for (const std::string& name : policyNames()) {
      const Timeline named = scheduled(tasks, microBatches, {name});
      const Timeline best = scheduled(tasks, microBatches, {"auto", {}, named.peakBytes});
      EXPECT_LE(best.bubbleRate, named.bubbleRate + 1e-9) << name;
      EXPECT_TRUE(std::ranges::equal(best.peakBytes, named.peakBytes, std::less_equal())) << name;
    }
    followAdviceOnMemory(tasks, microBatches);
    for (const char* name : {"1f1b", "zb-h1", "zb-h2", "vpp"}) {
      EXPECT_EQ(schedule(tasks, 120, {name})->peakBytes, schedule(tasks, 240, {name})->peakBytes)
          << name;
    }
  }
}

}  // namespace
}  // namespace meshwright::pipeline
