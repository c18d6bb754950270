// A depth-first search with a bound. It first reduces what must be reduced, on tiles as small as
// it can get. From there one send_recv always reaches the target, so the rest of the search is for
// named collectives that do as well, and for detours that spread the sending over more ranks.
#include "passes/sharding/reshard_plan.h"

#include <cmath>

#include "passes/sharding/memo.h"
#include "passes/sharding/refinement.h"
#include "passes/sharding/traffic.h"

namespace meshwright {
namespace {

using dist::Axes;
using dist::Sharding;
using Kind = dist::Step::Kind;

// What a step costs beyond its traffic, in elements. Of plans that move as much, the shortest wins,
// but two named collectives come before one send_recv.
constexpr double kLocalStepCost = 1.0 / 64;
constexpr double kCollectiveCost = 4;
constexpr double kSendRecvCost = 9;
/// Only meshes of many axes reach this. The likeliest plans come first.
constexpr size_t kMostVisits = 400;

/// A plan's last step.
struct Node {
  const Node* parent = nullptr;
  Sharding sharding;
  Kind kind = Kind::LocalSlice;
  double score = 0;
  double elements = 0;  // As `reshardCost` counts them.
};

struct Plan {
  SmallVector<Sharding> steps;
  double score = std::numeric_limits<double>::infinity();
  double elements = 0;
};

Sharding reducedOver(const Sharding& sharding, const Axes& axes) {
  Axes left = sharding.partial;
  std::erase_if(left, [&](int axis) { return llvm::is_contained(axes, axis); });
  return sharding.withPartial(left, sharding.reduction);
}

class Planner {
 public:
  Planner(const Sharding& from, const Sharding& to)
      : from_(from),
        to_(to),
        isOneMesh_(from.mesh == to.mesh),
        ranks_(static_cast<double>(std::max(from.mesh.getRankCount(), to.mesh.getRankCount()))),
        largestTile_(std::max(from.largestLocalElements(), to.largestLocalElements())) {}

  Plan plan() && {
    const Node start{nullptr, from_};
    if (!to_.partial.empty()) follow(start, to_);  // The addends may move as they are.
    visit(start);
    return std::move(best_);
  }

 private:
  std::optional<Node> step(const Node& node, const Sharding& next) const {
    const std::optional<dist::Step> step = dist::Step::between(node.sharding, next);
    if (!step || next.largestLocalElements() > largestTile_) return std::nullopt;
    const Traffic traffic = trafficOf(*step, node.sharding, next);
    double fixed = step->kind == Kind::SendRecv ? kSendRecvCost : kCollectiveCost;
    if (traffic.total == 0) fixed *= kLocalStepCost / kCollectiveCost;
    // The busiest rank decides the time, and the mean rank the load on the network.
    const double moved = (traffic.busiest + (traffic.total / ranks_)) / 2;
    return Node{&node, next, step->kind, node.score + moved + fixed,
                node.elements + traffic.busiest};
  }

  /// Nothing unless it may lead to a better plan. Steps of a kind become one where that is cheaper.
  std::optional<Node> extend(const Node& node, const Sharding& next) const {
    std::optional<Node> child = step(node, next);
    if (child && node.parent && child->kind == node.kind) {
      std::optional<Node> merged = step(*node.parent, next);
      if (merged && merged->score < child->score) child = std::move(merged);
    }
    return child && child->score < best_.score ? child : std::nullopt;
  }

  /// Takes the steps of `rest`, which ends in the target.
  void follow(const Node& node, ArrayRef<Sharding> rest) {
    if (!rest.empty()) {
      if (rest[0] == node.sharding) return follow(node, rest.drop_front());
      if (const std::optional<Node> child = extend(node, rest[0]))
        follow(*child, rest.drop_front());
      return;
    }
    if (node.score >= best_.score) return;
    best_ = {{}, node.score, node.elements};
    for (const Node* each = &node; each->parent; each = each->parent) {
      best_.steps.insert(best_.steps.begin(), each->sharding);
    }
  }

  void explore(const Node& node, const Sharding& next) {
    if (visited_.size() >= kMostVisits && std::isfinite(best_.score)) return;
    const std::optional<Node> child = extend(node, next);
    if (!child) return;
    auto [known, isNew] = visited_.try_emplace({next.dims, next.partial}, child->score);
    if (!isNew && known->second <= child->score) return;
    known->second = child->score;
    visit(*child);
  }

  void visit(const Node& node) {
    const Sharding& here = node.sharding;
    Axes pending = here.partial;
    if (isOneMesh_ && dist::isConvertible(here.reduction, to_.reduction)) {
      std::erase_if(pending, [&](int axis) { return to_.isPartialOver(axis); });
    }
    if (pending.empty() && finish(node)) return;
    splitAsTarget(node);
    if (pending.empty()) return shedAxes(node);
    explore(node, reducedOver(here, pending));
    splitToReduce(node, pending);
  }

  /// Slices and reduce-scatters that lead straight towards the target.
  void splitAsTarget(const Node& node) {
    for (const size_t dim : llvm::seq(to_.dims.size())) {
      const std::optional<dist::DimLayout> layout = nextTowards(node.sharding, dim, to_);
      if (!layout || node.sharding.splitsOver(dist::minorAxis(*layout))) continue;
      Sharding next = reducedOver(node.sharding, {dist::minorAxis(*layout)});
      next.dims[dim] = *layout;
      explore(node, next);
    }
  }

  /// Other slices and reduce-scatters, which shrink what is left to reduce. An axis that neither
  /// end uses is left alone: it would turn one all-reduce into several collectives.
  void splitToReduce(const Node& node, Axes axes) {
    const Sharding& here = node.sharding;
    for (const int axis : replicaAxes(here)) {
      if (!isOneMesh_ || to_.splitsOver(axis) || to_.isPartialOver(axis)) axes.push_back(axis);
    }
    for (const int axis : llvm::reverse(axes)) {
      const std::optional<size_t> best = bestDimToRefine(here, axis);
      for (const size_t dim : llvm::seq(here.dims.size())) {
        if (dim != best && to_.dims[dim].empty()) continue;
        explore(node, reducedOver(refined(here, dim, axis), {axis}));
      }
    }
  }

  /// All-to-alls and gathers of the minor axes that stand in the target's way.
  void shedAxes(const Node& node) {
    if (!isOneMesh_) return;
    const ArrayRef<int64_t> mesh = to_.mesh.getSizes();
    for (auto [source, layout] : llvm::enumerate(node.sharding.dims)) {
      if (dist::axesBeyond(mesh, to_.dims[source], layout)) continue;
      Sharding gathered = node.sharding;
      gathered.dims[source] = dist::withoutMinorAxis(mesh, layout);
      for (const size_t dim : llvm::seq(to_.dims.size())) {
        const std::optional<dist::DimLayout> next = nextTowards(gathered, dim, to_);
        if (!next || dist::minorAxis(*next) != dist::minorAxis(layout)) continue;
        Sharding exchanged = gathered;
        exchanged.dims[dim] = *next;
        explore(node, exchanged);
      }
      explore(node, gathered);
    }
  }

  /// The shardings that become the target with no communication.
  SmallVector<Sharding> goalsFrom(const Sharding& here) const {
    SmallVector<Sharding> goals{to_.withPartial(here.partial, here.reduction)};
    Axes added = to_.partial;
    std::erase_if(added, [&](int axis) { return here.isPartialOver(axis); });
    // An element need only reach one rank of a group that is to be partial.
    Sharding split = goals[0];
    for (const size_t dim : llvm::seq(split.dims.size())) {
      while (const std::optional<dist::DimLayout> next = nextTowards(split, dim, here)) {
        if (!llvm::is_contained(added, dist::minorAxis(*next))) break;
        split.dims[dim] = *next;
      }
    }
    for (const Sharding& goal : {split, spreadOver(split, added)}) {
      if (goal != goals.back()) goals.push_back(goal);
    }
    return goals;
  }

  /// Ends the plan with one step to a goal. Returns whether no longer way can be better.
  bool finish(const Node& node) {
    const Sharding& here = node.sharding;
    bool isSettled = false;
    for (const Sharding& goal : goalsFrom(here)) {
      follow(node, {goal, to_});
      const std::optional<dist::Step> direct = dist::Step::between(here, goal);
      isSettled = !direct || direct->kind == Kind::LocalSlice ||
                  (!direct->isRouted() && isEven(here) && isEven(goal));
      // Few holders serve many replicas faster by sending each a part, which those then gather.
      const Sharding scattered = isSettled ? goal : spreadOver(goal, replicaAxes(to_));
      if (scattered != goal) follow(node, {scattered, goal, to_});
    }
    return isSettled;
  }

  const Sharding& from_;
  const Sharding& to_;
  const bool isOneMesh_;
  const double ranks_;
  const int64_t largestTile_;
  std::map<std::pair<std::vector<dist::DimLayout>, Axes>, double> visited_;
  Plan best_;
};

}  // namespace

SmallVector<Sharding> planReshard(const Sharding& from, const Sharding& to) {
  return Planner(from, to).plan().steps;
}

int64_t reshardCost(const Sharding& from, const Sharding& to) {
  if (from == to) return 0;
  thread_local Memo<int64_t> costs(size_t{1} << 14);
  return costs.get(keyOf(from, to), [&] {
    constexpr double kMost = 0x1p56;  // Callers add costs up.
    constexpr double kRounding = 1e-6;
    const double elements = Planner(from, to).plan().elements;
    return static_cast<int64_t>(std::ceil(std::min(elements, kMost) - kRounding));
  });
}

}  // namespace meshwright
