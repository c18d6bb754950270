#include "passes/planner/search/candidate.h"

#include <bit>
#include <map>

#include "passes/planner/search/estimate.h"

namespace meshwright::planner {
namespace {

constexpr int64_t kMostMicroBatches = 1024;
constexpr size_t kMostCountsTried = 16;

struct Schedule {
  std::string name;
  int64_t virtualStages;
};

/// Those that cut a rank's rows evenly, and powers of two.
std::vector<int64_t> microBatchCounts(const Layout& layout, const Space& space,
                                      const Graph& graph) {
  // With a loss for each micro-batch, their number is part of the result.
  if (space.pipeline.has_micro_batches() || space.pipeline.loss() != "exact") {
    return {space.pipeline.micro_batches()};
  }
  if (!space.pipeline.table().empty()) {
    // A row has a forward call for each micro-batch, and each chunk.
    const int64_t calls = std::ranges::count(space.pipeline.table(0), 'F');
    return {std::max<int64_t>(1, calls / std::max<int64_t>(1, space.pipeline.virtual_stages()))};
  }
  int64_t rows = graph.rows;
  const auto batch = std::ranges::find_if(
      graph.ops, [](const Op& op) { return op.role == Op::Role::Input && op.byRows != 0; });
  for (const Axis& axis : layout.axes) {
    if (batch == graph.ops.end()) break;
    if (batch->splits[axis.splits[batch - graph.ops.begin()]].isAlong(
            batch->splits[batch->byRows])) {
      rows = (rows + axis.size - 1) / axis.size;
    }
  }
  std::vector<int64_t> counts;
  for (int64_t count = 1; count <= std::min(rows, kMostMicroBatches); ++count) {
    if (rows % count == 0 || std::has_single_bit(static_cast<uint64_t>(count)))
      counts.push_back(count);
  }
  while (counts.size() > kMostCountsTried) {
    // The one that is closest to the next says least.
    size_t closest = 1;
    for (size_t index = 2; index + 1 < counts.size(); ++index) {
      if (counts[index + 1] * counts[closest] < counts[closest + 1] * counts[index])
        closest = index;
    }
    const bool isNextUneven = rows % counts[closest + 1] != 0 && closest + 2 < counts.size();
    counts.erase(counts.begin() + static_cast<int64_t>(closest) + (isNextUneven ? 1 : 0));
  }
  return counts;
}

std::vector<Schedule> schedulesFor(int64_t stages, const plan::Pipeline& fixed, bool trains) {
  std::vector<Schedule> schedules{{"1f1b", 1}};
  if (stages > 1) schedules.insert(schedules.end(), {{"vpp", 2}, {"vpp", 3}, {"vpp", 4}});
  if (stages > 1 && trains) {
    schedules.insert(schedules.end(), {{"zb-h1", 1}, {"zb-h2", 1}, {"zb-v", 2}});
  }
  std::erase_if(schedules, [&](const Schedule& each) {
    return (fixed.has_schedule() && each.name != fixed.schedule()) ||
           (fixed.has_virtual_stages() && each.virtualStages != fixed.virtual_stages());
  });
  if (!schedules.empty()) return schedules;
  const bool isInterleaved = fixed.schedule() == "vpp" || fixed.schedule() == "zb-v";
  const int64_t chunks =
      fixed.has_virtual_stages() ? fixed.virtual_stages() : (isInterleaved ? 2 : 1);
  return {{fixed.has_schedule() ? std::string(fixed.schedule()) : "vpp", chunks}};
}

std::vector<std::optional<int>> zeroStagesFor(const Layout& layout, const Space& space, bool trains,
                                              int64_t microBatches) {
  const bool divides = std::ranges::any_of(layout.axes, &Axis::dividesState);
  if (space.zero && !space.zero->has_axis() && !divides && space.ranks > 1 &&
      space.zero->stage() > 0 && !layout.axes.empty()) {
    return {};
  }
  if (space.zero && (space.zero->has_stage() || !divides)) {
    return {static_cast<int>(space.zero->stage())};
  }
  std::vector<std::optional<int>> stages;
  if (!space.zero) stages.emplace_back();
  if (divides && trains) stages.emplace_back(1);
  if (divides && trains && microBatches > 1) stages.emplace_back(2);
  if (divides) stages.emplace_back(3);
  return stages;
}

class CandidateFinder {
 public:
  CandidateFinder(const Space& space, const Graph& graph, const CostModel& model)
      : space_(space), graph_(graph), model_(model) {}

  void add(const std::shared_ptr<const Layout>& layout) {
    const std::vector<AxisOrder> orders = ordersOf(*layout, space_, model_);
    const std::vector<Schedule> schedules =
        schedulesFor(layout->stages(), space_.pipeline, graph_.trains);
    for (const int64_t microBatches : microBatchCounts(*layout, space_, graph_)) {
      std::vector<Estimator> estimators;
      estimators.reserve(orders.size());
      for (const AxisOrder& order : orders) {
        estimators.emplace_back(graph_, model_, *layout, order, microBatches);
      }
      const std::vector<pipeline::Layer> layers = estimators[0].layers();
      std::map<int64_t, std::optional<pipeline::Cuts>> cuts;
      for (const auto& [name, virtualStages] : schedules) {
        // One micro-batch has the same order under any schedule.
        if (microBatches == 1 && name != schedules[0].name) continue;
        const int64_t chunks = layout->stages() * virtualStages;
        if (!cuts.contains(chunks)) cuts[chunks] = cut(layers, chunks);
        const bool isFirst = virtualStages == schedules[0].virtualStages;
        if (!cuts[chunks] || (cuts[chunks]->empty() && !isFirst)) continue;
        for (const auto zero : zeroStagesFor(*layout, space_, graph_.trains, microBatches)) {
          addInBestOrder({layout, {}, microBatches, name, virtualStages, *cuts[chunks], zero},
                         orders, estimators);
        }
      }
    }
  }

  std::vector<Candidate> found;

 private:
  /// Nothing if the user's cuts are for another number of chunks.
  std::optional<pipeline::Cuts> cut(const std::vector<pipeline::Layer>& layers,
                                    int64_t chunks) const {
    if (chunks == 1) return pipeline::Cuts{0, std::ssize(layers)};
    const std::string segment(space_.pipeline.segment());
    if (const auto cuts = pipeline::cutLayers(layers, segment, chunks); cuts.ok()) return *cuts;
    if (chunks > std::ssize(layers)) return pipeline::Cuts();
    if (!segment.starts_with("layer:") && !space_.isMeshFixed) return std::nullopt;
    return pipeline::cutLayers(layers, "balanced", chunks).value();
  }

  void addInBestOrder(Candidate candidate, const std::vector<AxisOrder>& orders,
                      const std::vector<Estimator>& estimators) {
    for (size_t index = 0; index < orders.size(); ++index) {
      const Estimate estimate = estimators[index].estimate(candidate);
      if (index > 0 && estimate.seconds >= candidate.estimate.seconds) continue;
      candidate.order = orders[index];
      candidate.estimate = estimate;
    }
    found.push_back(std::move(candidate));
  }

  const Space& space_;
  const Graph& graph_;
  const CostModel& model_;
};

}  // namespace

std::vector<Candidate> findCandidates(const Space& space, const Graph& graph,
                                      const CostModel& model) {
  CandidateFinder finder(space, graph, model);
  for (Layout& layout : findLayouts(space, graph, model)) {
    finder.add(std::make_shared<const Layout>(std::move(layout)));
  }
  return std::move(finder.found);
}

}  // namespace meshwright::planner
