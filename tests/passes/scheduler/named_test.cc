// The named schedules and `auto` on regular pipelines, against the literature.
#include <algorithm>
#include <chrono>

#include "tests/passes/scheduler/graphs.h"

namespace meshwright::pipeline {
namespace {

// Qi et al., "Zero Bubble Pipeline Parallelism" (arXiv 2401.10241), tables 9 and 5. The last rate
// is that of their search in twice the memory of 1F1B.
struct Published {
  int devices, microBatches;
  double forward, backward, weight, latency;
  double oneForOne, h1, h2, searched;

  Chain chain() const { return {roundRobin(devices), forward, backward, weight, latency}; }
};
constexpr Published kPublished[] = {
    {8, 24, 18.522, 18.086, 9.337, 0.601, 0.2431, 0.1585, 0.1083, 0.0433},
    {8, 32, 18.513, 18.086, 9.331, 0.626, 0.1985, 0.1242, 0.0837, 0.0039},
    {8, 64, 18.546, 18.097, 9.321, 0.762, 0.1240, 0.0674, 0.0444, 0.0026},
    {8, 24, 29.718, 29.444, 19.927, 0.527, 0.2347, 0.1323, 0.0698, 0.0029},
    {8, 32, 29.802, 29.428, 19.530, 0.577, 0.1898, 0.1045, 0.0559, 0.0022},
    {8, 64, 29.935, 29.621, 19.388, 0.535, 0.1091, 0.0554, 0.0294, 0.0010},
    {16, 48, 11.347, 11.248, 8.132, 0.377, 0.2552, 0.1397, 0.0672, 0.0066},
    {16, 64, 11.307, 11.254, 8.101, 0.379, 0.2082, 0.1088, 0.0516, 0.0054},
    {16, 128, 11.325, 11.308, 8.109, 0.378, 0.1251, 0.0576, 0.0266, 0.0028},
    {32, 96, 10.419, 10.207, 7.715, 0.408, 0.2646, 0.1421, 0.0641, 0.0038},
    {32, 128, 10.408, 10.204, 7.703, 0.408, 0.2168, 0.1106, 0.0490, 0.0029},
    {32, 256, 10.402, 10.248, 7.698, 0.460, 0.1352, 0.0594, 0.0257, 0.0018},
};

TEST(Scheduler, ReproducesThePublishedBubbleRates) {
  for (const Published& row : kPublished) {
    for (auto [name, rate] :
         {std::pair{"1f1b", row.oneForOne}, {"zb-h1", row.h1}, {"zb-h2", row.h2}}) {
      EXPECT_NEAR(scheduled(row.chain(), row.microBatches, {name}).bubbleRate, rate, 0.5e-4)
          << name << " on " << row.devices << " by " << row.microBatches;
    }
  }
}

TEST(Scheduler, AutoIsNoWorseThanANamedScheduleInItsMemory) {
  for (const Published& row : kPublished) {
    for (const std::string& name : policyNames()) {
      if (row.devices > 8 && name != "1f1b" && !name.starts_with("zb-h")) continue;
      const Timeline named = scheduled(row.chain(), row.microBatches, {name});
      const Timeline best = scheduled(row.chain(), row.microBatches, {"auto", {}, named.peakBytes});
      EXPECT_LE(best.bubbleRate, named.bubbleRate + 1e-9) << name;
      EXPECT_TRUE(std::ranges::equal(best.peakBytes, named.peakBytes, std::less_equal())) << name;
    }
  }
}

TEST(Scheduler, AutoComesCloseToThePublishedSearch) {
  for (const Published& row : kPublished) {
    const std::vector<int64_t> twice(row.devices, int64_t{4} * row.devices);
    const Timeline best = scheduled(row.chain(), row.microBatches, {"auto", {}, twice});
    EXPECT_LE(best.bubbleRate, row.searched + 0.005) << row.devices << " by " << row.microBatches;
    EXPECT_EQ(best.name, "auto");
  }
}

TEST(Scheduler, AutoGainsFromMemoryAndNamesTheLeast) {
  const Chain chain{roundRobin(4), 3, 4, 2};
  double rate = 1;
  for (int64_t bytes = 2; bytes <= 16; bytes += 2) {
    const Timeline best = scheduled(chain, 24, {"auto", {}, std::vector(4, bytes)});
    EXPECT_LE(std::ranges::max(best.peakBytes), bytes);
    EXPECT_LT(best.bubbleRate, rate) << bytes;
    rate = best.bubbleRate;
  }
  EXPECT_EQ(schedule(chain.tasks(true), 24, {"auto", {}, {9, 9, 1, 9}}).status(),
            absl::ResourceExhaustedError(
                "no schedule fits in memory: stage 2 needs 2 bytes for a single micro-batch in "
                "flight, and has room for 1; give it 1 more, or use more micro-batches, which are "
                "smaller"));
}

TEST(Scheduler, HasTheClosedFormsOfIdleTimeAndMemory) {
  constexpr double kF = 5, kB = 5, kW = 2;
  for (int p : {1, 2, 3, 4, 8}) {
    for (int m : {3 * p, 8 * p}) {
      const auto expect = [&](const char* name, const Chain& chain, double idle, int chunksHeld) {
        SCOPED_TRACE(testing::Message() << name << " on " << p << " by " << m);
        const std::vector<Task> tasks = chain.tasks(Policy{name}.splitsWeights());
        const Timeline timeline = scheduled(tasks, m, {name});
        EXPECT_EQ(idleTime(tasks, timeline), idle);
        EXPECT_EQ(std::ranges::max(timeline.peakBytes), 2 * chunksHeld);
      };
      const Chain plain{roundRobin(p), kF, kB, kW};
      expect("fthenb", plain, (p - 1) * (kF + kB + kW), m);
      expect("1f1b", plain, (p - 1) * (kF + kB + kW), p);
      expect("zb-h1", plain, (p - 1) * (kF + kB - kW), p);
      expect("zb-h2", plain, (p - 1) * (kF + kB - 2 * kW), 2 * p - 1);
      expect("zb-v", {shapeV(p)}, 0, 2 * p);
      for (int v : {2, 3}) {
        if (p == 1) continue;
        // These times are a chunk's, which is a v-th of a device's.
        expect("vpp", {roundRobin(p, v), kF, kB, kW}, (p - 1) * (kF + kB + kW),
               (v - 1) * p + 2 * (p - 1) + 1);
      }
    }
  }
}

TEST(Scheduler, WarmsUpAndThenAlternates) {
  const std::vector<Task> tasks = Chain{roundRobin(4), 1, 7, 0, 3}.tasks(false);
  const Timeline timeline = scheduled(tasks, 5, {"1f1b"});
  EXPECT_EQ(rowOf(tasks, timeline, 0), "F0 F1 F2 F3 B0 F4 B1 B2 B3 B4");
  EXPECT_EQ(rowOf(tasks, timeline, 1), "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4");
  EXPECT_EQ(rowOf(tasks, timeline, 2), "F0 F1 B0 F2 B1 F3 B2 F4 B3 B4");
  EXPECT_EQ(rowOf(tasks, timeline, 3), "F0 B0 F1 B1 F2 B2 F3 B3 F4 B4");
  EXPECT_EQ(rowOf(tasks, scheduled(tasks, 2, {"1f1b"}), 0), "F0 F1 B0 B1");
  EXPECT_EQ(rowOf(tasks, scheduled(tasks, 3, {"fthenb"}), 3), "F0 F1 F2 B0 B1 B2");
}

// The k-th forward or backward call of a device, when micro-batches go in groups of `group`.
std::string interleavedCall(char letter, int k, int group, int v) {
  const int chunk = k / group % v;
  return letter + std::to_string(k / (group * v) * group + k % group) +
         (chunk > 0 ? "." + std::to_string(chunk + 1) : "");
}

TEST(Scheduler, InterleavesAsMegatronDoes) {
  for (int p : {2, 3, 4}) {
    for (int v : {2, 3}) {
      const std::vector<Task> tasks = Chain{roundRobin(p, v)}.tasks(false);
      for (int m = 1; m <= 5 * p; ++m) {
        const Timeline timeline = scheduled(tasks, m, {"vpp"});
        const int groups = std::max(1, m / p);
        if (m % groups != 0) continue;
        for (int device = 0; device < p; ++device) {
          const int warmUp = std::min(m * v, (v - 1) * (m / groups) + 2 * (p - 1 - device));
          std::string row;
          for (int k = 0; k < m * v + warmUp; ++k) {
            if (k < m * v) row += " " + interleavedCall('F', k, m / groups, v);
            if (k >= warmUp) row += " " + interleavedCall('B', k - warmUp, m / groups, v);
          }
          EXPECT_EQ(rowOf(tasks, timeline, device), row.substr(1)) << p << " " << v << " " << m;
        }
      }
    }
  }
}

TEST(Scheduler, InterleavesAnyNumberOfMicroBatchesWithNoMoreIdleTime) {
  for (int p : {2, 3, 4, 8}) {
    const std::vector<Task> tasks = Chain{roundRobin(p, 2)}.tasks(false);
    for (int m = p; m <= 5 * p; ++m) {
      EXPECT_EQ(idleTime(tasks, scheduled(tasks, m, {"vpp"})), 3 * (p - 1)) << p << " by " << m;
    }
  }
}

TEST(Scheduler, RunsForwardOnlyWithoutAGap) {
  const std::vector<Task> tasks = Chain{.devices = roundRobin(4), .passes = 1}.tasks(false);
  std::vector<std::string> names = policyNames();
  names.emplace_back("auto");
  for (const std::string& name : names) {
    const Timeline timeline = scheduled(tasks, 6, {name});
    EXPECT_EQ(rowOf(tasks, timeline, 2), "F0 F1 F2 F3 F4 F5") << name;
    EXPECT_EQ(timeline.calls.back().end, 6 + 3) << name;
  }
}

// Work that grew with the square of the micro-batches would take minutes.
TEST(Scheduler, HandlesLongSweepsOnManyDevices) {
  for (const char* name : {"1f1b", "zb-v", "auto"}) {
    EXPECT_LT(scheduled(Chain{roundRobin(64)}, 1024, {name}).bubbleRate, 0.06) << name;
    EXPECT_LT(scheduled(Chain{roundRobin(2)}, 20'000, {name}).bubbleRate, 0.001) << name;
  }
}

TEST(Scheduler, RefusesWhatItCannotSchedule) {
  std::vector<Task> tasks = Chain{roundRobin(2)}.tasks(false);
  EXPECT_TRUE(schedule(tasks, 4, {"gpipe"})
                  .status()
                  .message()
                  .starts_with("there is no schedule 'gpipe'; use fthenb"));
  EXPECT_FALSE(schedule(tasks, 0, {}).ok());
  tasks[1].needs[0].task = 2;
  EXPECT_TRUE(schedule(tasks, 4, {}).status().message().starts_with("task 1 must"));
}

}  // namespace
}  // namespace meshwright::pipeline
