#include "passes/sharding/factor_split.h"

namespace meshwright {

using FactorKind = nn::FactorRule::Kind;

constexpr StringLiteral kMicroBatchAxis = "micro batch";

SmallVector<Value> tensorsOf(Operation* op) {
  SmallVector<Value> tensors(op->getOperands());
  llvm::append_range(tensors, op->getResults());
  return tensors;
}

dist::Sharding onMesh(const dist::Sharding& sharding, dist::MeshAttr mesh) {
  dist::Sharding moved{mesh, sharding.shape, sharding.dims};
  if (sharding.mesh.getSizes() == mesh.getSizes()) return moved;
  for (dist::DimLayout& layout : moved.dims) {
    bool isShared = true;
    for (dist::Factor& factor : layout) {
      for (int& axis : factor.axes) {
        const std::optional<int> same = mesh.findAxis(sharding.mesh.getNames()[axis]);
        isShared &= same && mesh.getSizes()[*same] == sharding.mesh.getSizes()[axis];
        axis = same.value_or(axis);
      }
    }
    if (!isShared) layout.clear();
  }
  return moved;
}

dist::DimLayout withoutAxes(dist::MeshAttr mesh, dist::DimLayout layout, int64_t size,
                            function_ref<bool(int)> isTaken) {
  while (!layout.empty() && isTaken(dist::minorAxis(layout))) {
    layout = dist::withoutMinorAxis(mesh.getSizes(), layout);
  }
  dist::Axes axes = dist::axesOf(layout);
  return std::erase_if(axes, isTaken) == 0 ? layout
                                           : dist::defaultLayout(mesh.getSizes(), size, axes);
}

dist::MeshAttr microBatchMesh(MLIRContext* context, int64_t count) {
  return dist::MeshAttr::get(context, StringAttr::get(context, kMicroBatchAxis), count, {});
}

bool isMicroBatchMesh(dist::MeshAttr mesh) {
  return mesh.getNames().size() == 1 && mesh.getNames()[0] == kMicroBatchAxis;
}

Shape FactorSplit::sizesOf(const nn::FactorRule::Dim& dim) const {
  Shape sizes;
  for (const int factor : dim) sizes.push_back(rule_->factors[factor].size);
  return sizes;
}

SmallVector<dist::DimLayout> FactorSplit::project(const nn::FactorRule::Dim& dim,
                                                  const dist::DimLayout& layout) const {
  const Shape sizes = sizesOf(dim);
  const auto isWhole = [&](int factor) { return rule_->factors[factor].kind == FactorKind::Whole; };
  const auto exact = dist::separateLayout(mesh_.getSizes(), layout, sizes);
  if (exact && llvm::any_of(llvm::seq(dim.size()), [&](size_t part) {
        return !(*exact)[part].empty() && !isWhole(dim[part]);
      })) {
    return *exact;
  }
  // Blocks that cut through an inner factor, such as 3 heads in halves: the nearest thing is the
  // same axes on the outermost factor that can take them, which one exchange reaches.
  SmallVector<dist::DimLayout> nearest(dim.size());
  const size_t first = llvm::find_if_not(dim, isWhole) - dim.begin();
  if (first == dim.size()) return nearest;
  nearest[first] = dist::defaultLayout(mesh_.getSizes(), sizes[first], dist::axesOf(layout));
  return nearest;
}

SmallVector<int> FactorSplit::tiedTo(int factor) const {
  for (const nn::FactorRule::Window& window : rule_->windows) {
    SmallVector<int> factors;
    for (const auto& side :
         llvm::concat<const nn::FactorRule::Window::Side>(ArrayRef(window.wide), window.narrow)) {
      llvm::append_range(factors, rule_->tensors[side.tensor][side.dim]);
    }
    if (llvm::is_contained(factors, factor)) return factors;
  }
  return {};
}

void FactorSplit::split(int factor, const dist::DimLayout& layout) {
  const dist::Axes axes = dist::axesOf(layout);
  if (isGuess_[factor] && layout.size() == 1 && axes == dist::axesOf(layouts_[factor])) {
    layouts_[factor] = layout;
    isGuess_[factor] = false;
  }
  const SmallVector<int> tied = tiedTo(factor);
  // A micro-batch cannot fetch a halo from one that has yet to run.
  if (!tied.empty() && isMicroBatchMesh(mesh_)) return;
  if (!layouts_[factor].empty() || llvm::any_of(axes, [&](int axis) { return uses(axis); }) ||
      llvm::any_of(tied, [&](int each) { return rule_->factors[each].size == 0; })) {
    return;
  }
  llvm::append_range(used_, axes);
  for (const int each : tied) {
    layouts_[each] = dist::defaultLayout(mesh_.getSizes(), rule_->factors[each].size, axes);
    isGuess_[each] = true;
  }
  // A halo is cut from blocks that lie side by side, so a window takes no strided layout.
  if (!tied.empty() && layout.size() > 1) return;
  layouts_[factor] = layout;
  isGuess_[factor] = false;
}

void FactorSplit::adopt(size_t position, const dist::Sharding& sharding) {
  if (sharding.mesh != mesh_) return adopt(position, onMesh(sharding, mesh_));
  for (auto [dim, layout] : llvm::zip_equal(rule_->tensors[position], sharding.dims)) {
    if (dim.empty() || layout.empty()) continue;
    for (auto [factor, part] : llvm::zip_equal(dim, project(dim, layout))) {
      const auto& [size, kind] = rule_->factors[factor];
      const dist::DimLayout free =
          isGuess_[factor] ? part
                           : withoutAxes(mesh_, part, size, [&](int axis) { return uses(axis); });
      if (!free.empty() && kind != FactorKind::Whole) split(factor, free);
    }
  }
}

void FactorSplit::refine(size_t position, const dist::Sharding& sharding) {
  if (sharding.mesh != mesh_) return;
  for (auto [dim, layout] : llvm::zip_equal(rule_->tensors[position], sharding.dims)) {
    if (dim.empty() || dist::axesOf(layout).size() < 2) continue;
    for (auto [factor, part] : llvm::zip_equal(dim, project(dim, layout))) {
      if (layouts_[factor].empty() || !tiedTo(factor).empty()) continue;
      const std::optional<dist::Axes> more =
          dist::axesBeyond(mesh_.getSizes(), part, layouts_[factor]);
      if (!more || llvm::any_of(*more, [&](int axis) { return uses(axis); })) continue;
      layouts_[factor] = part;
      llvm::append_range(used_, *more);
    }
  }
}

dist::Sharding FactorSplit::shardingOf(size_t position, ArrayRef<int64_t> shape) const {
  dist::Sharding sharding = dist::Sharding::replicated(mesh_, shape);
  for (auto [dim, layout] : llvm::zip_equal(rule_->tensors[position], sharding.dims)) {
    const auto parts = llvm::map_to_vector(dim, [&](int factor) { return layouts_[factor]; });
    layout = dist::mergeLayouts(mesh_.getSizes(), sizesOf(dim), parts);
  }
  return sharding;
}

dist::Axes FactorSplit::reducedAxes() const {
  const auto isReduced = [&](int factor) {
    return rule_->factors[factor].kind == FactorKind::Reduced;
  };
  dist::Axes axes;
  for (const int factor : llvm::seq(static_cast<int>(layouts_.size()))) {
    const SmallVector<int> tied = tiedTo(factor);
    if (tied.empty() ? isReduced(factor) : factor == tied[0] && llvm::all_of(tied, isReduced)) {
      llvm::append_range(axes, dist::axesOf(layouts_[factor]));
    }
  }
  return axes;
}

}  // namespace meshwright
