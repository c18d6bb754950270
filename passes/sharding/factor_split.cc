#include "passes/sharding/factor_split.h"

namespace meshwright {

using Kind = nn::FactorRule::Kind;

SmallVector<Value> tensorsOf(Operation* op) {
  SmallVector<Value> tensors(op->getOperands());
  llvm::append_range(tensors, op->getResults());
  return tensors;
}

Shape FactorSplit::sizesOf(const nn::FactorRule::Dim& dim) const {
  Shape sizes;
  for (const int factor : dim) sizes.push_back(rule_->factors[factor].size);
  return sizes;
}

SmallVector<dist::DimLayout> FactorSplit::project(const nn::FactorRule::Dim& dim,
                                                  const dist::DimLayout& layout) const {
  const Shape sizes = sizesOf(dim);
  if (auto exact = dist::separateLayout(mesh_.getSizes(), layout, sizes)) return *exact;
  // Blocks that cut through an inner factor, such as 3 heads in halves: the nearest thing is the
  // same axes on the outermost factor, which an all-to-all reaches.
  SmallVector<dist::DimLayout> nearest(dim.size());
  nearest[0] = dist::defaultLayout(mesh_.getSizes(), sizes[0], dist::axesOf(layout));
  return nearest;
}

void FactorSplit::adopt(size_t position, const dist::Sharding& sharding) {
  for (auto [dim, layout] : llvm::zip_equal(rule_->tensors[position], sharding.dims)) {
    if (dim.empty() || layout.empty()) continue;
    for (auto [factor, part] : llvm::zip_equal(dim, project(dim, layout))) {
      const dist::Axes axes = dist::axesOf(part);
      if (rule_->factors[factor].kind == Kind::Whole || !layouts_[factor].empty() ||
          llvm::any_of(axes, [&](int axis) { return uses(axis); })) {
        continue;
      }
      layouts_[factor] = part;
      llvm::append_range(used_, axes);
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
  dist::Axes axes;
  for (auto [factor, layout] : llvm::zip_equal(rule_->factors, layouts_)) {
    if (factor.kind == Kind::Reduced) llvm::append_range(axes, dist::axesOf(layout));
  }
  return axes;
}

}  // namespace meshwright
