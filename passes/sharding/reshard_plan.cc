#include "passes/sharding/reshard_plan.h"

namespace meshwright {
namespace {

using dist::DimLayout;
using dist::Sharding;

/// A dimension reaches its target by shedding minor axes until it is a coarsening of the target,
/// and then taking the target's axes on. Steps that shrink the tile go first, gathers last.
class Planner {
 public:
  Planner(const Sharding& from, const Sharding& to) : current_(from), to_(to) {
    for (DimLayout layout : to.dims) {
      SmallVector<DimLayout>& path = paths_.emplace_back();
      for (; !layout.empty(); layout = coarsened(layout)) path.push_back(layout);
      path.emplace_back();
    }
  }

  SmallVector<Sharding> plan() {
    SmallVector<Sharding> steps;
    while (split(/*reducing=*/false) || split(/*reducing=*/true) || exchange() || allReduce() ||
           gather()) {
      steps.push_back(current_);
    }
    if (current_ != to_) steps.push_back(to_);  // Only partial axes are left to add.
    return steps;
  }

 private:
  DimLayout coarsened(const DimLayout& layout) const {
    return dist::withoutMinorAxis(to_.mesh.getSizes(), layout);
  }

  bool isOnPath(size_t dim) const { return llvm::is_contained(paths_[dim], current_.dims[dim]); }

  /// The layout one axis closer to the target, if the dimension needs only more axes.
  const DimLayout* nextOnPath(size_t dim) const {
    const auto* here = llvm::find(paths_[dim], current_.dims[dim]);
    return here == paths_[dim].end() || here == paths_[dim].begin() ? nullptr : here - 1;
  }

  void reduceOver(function_ref<bool(int)> isReduced) {
    dist::Axes left = current_.partial;
    std::erase_if(left, isReduced);
    current_ = current_.withPartial(left, current_.reduction);
  }

  bool split(bool reducing) {
    for (const size_t dim : llvm::seq(paths_.size())) {
      const DimLayout* next = nextOnPath(dim);
      if (!next) continue;
      const int axis = dist::minorAxis(*next);
      if (current_.splitsOver(axis) || current_.isPartialOver(axis) != reducing) continue;
      current_.dims[dim] = *next;
      reduceOver([&](int each) { return each == axis; });
      return true;
    }
    return false;
  }

  bool exchange() {
    for (const size_t source : llvm::seq(paths_.size())) {
      if (isOnPath(source)) continue;
      DimLayout& layout = current_.dims[source];
      for (const DimLayout& target : paths_[source]) {
        if (!dist::differOnlyInBlocks(layout, target)) continue;
        layout = target;
        return true;
      }
      for (const size_t dim : llvm::seq(paths_.size())) {
        const DimLayout* next = nextOnPath(dim);
        if (!next || dist::minorAxis(*next) != dist::minorAxis(layout)) continue;
        layout = coarsened(layout);
        current_.dims[dim] = *next;
        return true;
      }
    }
    return false;
  }

  /// Axes that the target splits wait for their reduce-scatter.
  bool allReduce() {
    const size_t before = current_.partial.size();
    const bool sameKind = current_.reduction == to_.reduction;
    reduceOver(
        [&](int axis) { return !to_.splitsOver(axis) && !(sameKind && to_.isPartialOver(axis)); });
    return current_.partial.size() != before;
  }

  bool gather() {
    for (const size_t dim : llvm::seq(paths_.size())) {
      if (isOnPath(dim)) continue;
      current_.dims[dim] = coarsened(current_.dims[dim]);
      return true;
    }
    return false;
  }

  Sharding current_;
  const Sharding& to_;
  SmallVector<SmallVector<DimLayout>> paths_;  // Per dimension: the target, then ever coarser.
};

}  // namespace

SmallVector<Sharding> planReshard(const Sharding& from, const Sharding& to) {
  return Planner(from, to).plan();
}

int64_t reshardCost(const Sharding& from, const Sharding& to) {
  if (from == to) return 0;
  using Kind = dist::Step::Kind;
  int64_t cost = 0;
  Sharding before = from;
  for (const Sharding& after : planReshard(from, to)) {
    const dist::Step step = dist::Step::between(before, after).value();
    const int64_t members = dist::extentOf(to.mesh.getSizes(), step.axes);
    const int64_t tile = std::max(before.largestLocalElements(), after.largestLocalElements());
    if (step.kind != Kind::LocalSlice && step.kind != Kind::MakePartial) {
      cost += (step.kind == Kind::AllReduce ? 2 : 1) * (tile - (tile / members));
    }
    before = after;
  }
  return cost;
}

}  // namespace meshwright
