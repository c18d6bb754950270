#include "passes/pipeline/scheduler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "passes/pipeline/scheduler/order.h"
#include "passes/pipeline/scheduler/pattern.h"
#include "passes/pipeline/scheduler/search.h"
#include "passes/pipeline/scheduler/table.h"

namespace meshwright::pipeline {
namespace {

struct NamedPolicy {
  std::string_view name;
  Order (*order)(const Sweep&);
};

// Among equals `auto` takes the first.
constexpr std::array<NamedPolicy, 6> kNamedPolicies = {{
    {"1f1b", [](const Sweep& sweep) { return orderOf(sweep, alternating(sweep)); }},
    {"zb-h1", [](const Sweep& sweep) { return orderOf(sweep, zeroBubble(sweep, 1)); }},
    {"zb-v", searchInMemoryOf1F1B},
    {"vpp", [](const Sweep& sweep) { return orderOf(sweep, interleaved(sweep)); }},
    {"zb-h2", [](const Sweep& sweep) { return orderOf(sweep, zeroBubble(sweep, 2)); }},
    {"fthenb", [](const Sweep& sweep) { return orderOf(sweep, forwardThenBackward(sweep)); }},
}};

absl::Status checkTasks(const std::vector<Task>& tasks) {
  auto isDuration = [](double time) { return std::isfinite(time) && time >= 0; };
  for (int task = 0; task < static_cast<int>(tasks.size()); ++task) {
    bool isSound = tasks[task].device >= 0 && isDuration(tasks[task].time) &&
                   std::ranges::all_of(tasks[task].needs, [&](const Task::Need& need) {
                     return need.task >= 0 && need.task < task && isDuration(need.latency) &&
                            tasks[need.task].kind != Task::Kind::Weight;
                   });
    if (!isSound) {
      return absl::InvalidArgumentError(
          absl::StrCat("task ", task, " must have a device and a time, and need only earlier ",
                       "tasks, none of them a weight gradient"));
    }
  }
  return absl::OkStatus();
}

Timeline timelineOf(const Sweep& sweep, const Order& order, std::string_view name) {
  Playback playback = play(sweep, order);
  Timeline timeline{std::move(playback.calls), 0, peakBytes(sweep, order), std::string(name)};
  std::ranges::stable_sort(timeline.calls, {}, &Call::begin);
  if (name == "vpp") timeline.inRounds = callsInRounds(sweep, interleaved(sweep));
  double busy = 0;
  for (const Task& task : sweep.tasks) busy += task.time * sweep.microBatches;
  if (playback.longestSpan > 0) {
    timeline.bubbleRate = std::max(0.0, 1 - busy / (playback.longestSpan * sweep.deviceCount()));
  }
  return timeline;
}

absl::Status explainShortage(const Sweep& sweep, const std::vector<int64_t>& mostBytes) {
  std::vector<int64_t> least = leastBytes(sweep);
  int worst = 0;
  for (int d = 1; d < sweep.deviceCount(); ++d) {
    if (static_cast<double>(least[d]) - mostBytes[d] >
        static_cast<double>(least[worst]) - mostBytes[worst]) {
      worst = d;
    }
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("no schedule fits in memory: stage ", worst, " needs ", least[worst],
                   " bytes for a single micro-batch in flight, and has room for ",
                   std::max<int64_t>(0, mostBytes[worst]), "; give it ",
                   static_cast<uint64_t>(least[worst]) - static_cast<uint64_t>(mostBytes[worst]),
                   " more, or use more micro-batches, which are smaller"));
}

absl::StatusOr<Timeline> chooseBest(const Sweep& sweep, std::vector<int64_t> mostBytes) {
  mostBytes.resize(sweep.deviceCount(), std::numeric_limits<int64_t>::max());
  struct Candidate {
    Order order;
    std::string_view name;
    Cost cost;
  };
  std::optional<Candidate> best;
  auto consider = [&](Order order, std::string_view name) {
    if (!fits(sweep, order, mostBytes)) return;
    Cost cost = Cost::of(sweep, order);
    if (!best || cost.isBelow(best->cost)) best = {std::move(order), name, cost};
  };
  for (const NamedPolicy& named : kNamedPolicies) consider(named.order(sweep), named.name);
  if (std::optional<Order> found = searchOrder(sweep, mostBytes)) {
    consider(*std::move(found), "auto");
  }
  if (!best) return explainShortage(sweep, mostBytes);
  return timelineOf(sweep, best->order, best->name);
}

}  // namespace

bool Policy::splitsWeights() const {
  return name == "table" ? mentionsWeights(table) : name == "auto" || name.starts_with("zb-");
}

absl::StatusOr<Timeline> schedule(const std::vector<Task>& tasks, int microBatches,
                                  const Policy& policy) {
  auto named = std::ranges::find(kNamedPolicies, policy.name, &NamedPolicy::name);
  if (named == kNamedPolicies.end() && policy.name != "auto" && policy.name != "table") {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no schedule '", absl::CHexEscape(policy.name),
                     "'; use fthenb, 1f1b, vpp, zb-h1, zb-h2, zb-v, auto or table"));
  }
  if (microBatches < 1) {
    return absl::InvalidArgumentError("a schedule needs at least one micro-batch");
  }
  if (absl::Status status = checkTasks(tasks); !status.ok()) return status;
  if (tasks.empty()) return Timeline{{}, 0, {}, policy.name};

  Sweep sweep(tasks, microBatches);
  if (policy.name == "auto") return chooseBest(sweep, policy.mostBytes);
  if (policy.name != "table") return timelineOf(sweep, named->order(sweep), policy.name);
  absl::StatusOr<Order> order = readTable(sweep, policy.table, policy.isShared);
  if (!order.ok()) return order.status();
  return timelineOf(sweep, *order, policy.name);
}

}  // namespace meshwright::pipeline
