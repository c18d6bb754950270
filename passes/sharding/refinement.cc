#include "passes/sharding/refinement.h"

namespace meshwright {

using dist::Sharding;

Sharding refined(Sharding sharding, size_t dim, int axis) {
  const ArrayRef<int64_t> mesh = sharding.mesh.getSizes();
  dist::DimLayout& layout = sharding.dims[dim];
  if (layout.empty()) layout.push_back({sharding.shape[dim], {}, {sharding.shape[dim]}});
  dist::Factor& last = layout.back();
  last.axes.push_back(axis);
  for (const int64_t block : std::exchange(last.blocks, {})) {
    llvm::append_range(last.blocks, dist::defaultBlocks(block, mesh[axis]));
  }
  layout = dist::canonicalLayout(mesh, layout);
  return sharding;
}

std::optional<size_t> bestDimToRefine(const Sharding& sharding, int axis) {
  std::optional<size_t> best;
  int64_t smallest = sharding.largestLocalElements();
  for (const size_t dim : llvm::seq(sharding.dims.size())) {
    const int64_t tile = refined(sharding, dim, axis).largestLocalElements();
    if (tile >= smallest) continue;
    smallest = tile;
    best = dim;
  }
  return best;
}

Sharding spreadOver(Sharding sharding, const dist::Axes& axes) {
  for (const int axis : axes) {
    if (sharding.splitsOver(axis)) continue;
    if (const auto dim = bestDimToRefine(sharding, axis)) sharding = refined(sharding, *dim, axis);
  }
  return sharding;
}

std::optional<dist::DimLayout> nextTowards(const Sharding& sharding, size_t dim,
                                           const Sharding& guide) {
  if (sharding.mesh != guide.mesh) return std::nullopt;
  for (dist::DimLayout layout = guide.dims[dim]; !layout.empty();) {
    dist::DimLayout coarser = dist::withoutMinorAxis(guide.mesh.getSizes(), layout);
    if (coarser == sharding.dims[dim]) return layout;
    layout = std::move(coarser);
  }
  return std::nullopt;
}

dist::Axes replicaAxes(const Sharding& sharding) {
  dist::Axes axes;
  for (const int axis : llvm::seq(static_cast<int>(sharding.mesh.getSizes().size()))) {
    const bool isUsed = sharding.splitsOver(axis) || sharding.isPartialOver(axis);
    if (!isUsed && sharding.mesh.getSizes()[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

}  // namespace meshwright
