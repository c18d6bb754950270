#include "dialects/dist/step.h"

namespace meshwright::dist {
namespace {

Axes without(Axes axes, const Axes& removed) {
  std::erase_if(axes, [&](int axis) { return llvm::is_contained(removed, axis); });
  return axes;
}

}  // namespace

std::optional<Step> Step::between(const Sharding& from, const Sharding& to) {
  const Axes reduced = without(from.partial, to.partial);
  const Axes added = without(to.partial, from.partial);
  const bool bothPartial = !from.partial.empty() && !to.partial.empty();
  if (from.mesh != to.mesh || (bothPartial && from.reduction != to.reduction)) return std::nullopt;

  Shape changed = range(0, std::ssize(from.dims));
  llvm::erase_if(changed, [&](int64_t dim) { return from.dims[dim] == to.dims[dim]; });
  if (changed.empty()) {
    if (reduced.empty() == added.empty()) return std::nullopt;
    return added.empty() ? Step{Kind::AllReduce, reduced} : Step{Kind::MakePartial, added};
  }
  if (!added.empty()) return std::nullopt;

  const auto refines = [&](const DimLayout& fine, const DimLayout& coarse) {
    return !fine.empty() && withoutMinorAxis(from.mesh.getSizes(), fine) == coarse;
  };
  Step step{Kind::AllToAll};
  for (const int64_t dim : changed) {
    const DimLayout& before = from.dims[dim];
    const DimLayout& after = to.dims[dim];
    if (changed.size() == 1 && reduced.empty() && differOnlyInBlocks(before, after)) {
      return Step{Kind::AllToAll, before.back().axes, dim, dim};
    }
    const bool gathers = refines(before, after);
    int64_t& role = gathers ? step.gatheredDim : step.splitDim;
    if (role != kNoDim || !(gathers || refines(after, before))) return std::nullopt;
    const Axes axes{minorAxis(gathers ? before : after)};
    if (!step.axes.empty() && step.axes != axes) return std::nullopt;
    role = dim;
    step.axes = axes;
  }
  if (step.gatheredDim == kNoDim) {
    step.kind = reduced.empty() ? Kind::LocalSlice : Kind::ReduceScatter;
    return reduced.empty() || reduced == step.axes ? std::optional(step) : std::nullopt;
  }
  if (step.splitDim == kNoDim) step.kind = Kind::AllGather;
  return reduced.empty() ? std::optional(step) : std::nullopt;
}

}  // namespace meshwright::dist
