#include "dialects/dist/sharding.h"

#include "dialects/dist/remembered.h"

namespace meshwright::dist {
namespace {

StringRef shardingNameFor(Operation* op) {
  return isa_and_present<DistDialect>(op->getDialect()) ? "sharding" : StringRef(kShardingAttr);
}

bool hasDefaultBlocks(const Factor& factor) {
  if (factor.blocks.empty()) return true;
  const auto full = static_cast<int64_t>(llvm::divideCeil(factor.size, factor.blocks.size()));
  int64_t left = factor.size;
  return llvm::all_of(factor.blocks, [&](int64_t block) {
    return block == std::min(full, std::exchange(left, left - block));
  });
}

}  // namespace

Sharding Sharding::replicated(MeshAttr mesh, ArrayRef<int64_t> shape) {
  return {mesh, Shape(shape), std::vector<DimLayout>(shape.size())};
}

Sharding Sharding::from(ShardingAttr attr, ArrayRef<int64_t> shape) {
  const ArrayRef<int64_t> mesh = attr.getMesh().getSizes();
  Sharding sharding = replicated(attr.getMesh(), shape);
  for (auto [written, layout, size] : llvm::zip(attr.getSpec().dims, sharding.dims, shape)) {
    DimLayout factors = written.value_or(DimLayout());
    for (Factor& factor : factors) {
      if (factor.size == Spec::kWholeSize) factor.size = size;
      if (factor.blocks.empty()) {
        factor.blocks = defaultBlocks(factor.size, extentOf(mesh, factor.axes));
      }
    }
    layout = canonicalLayout(mesh, factors);
  }
  return sharding.withPartial(attr.getSpec().partial, attr.getSpec().reduction);
}

ShardingAttr Sharding::attr() const {
  Spec spec{{}, partial, reduction};
  for (DimLayout factors : dims) {
    for (Factor& factor : factors) {
      if (hasDefaultBlocks(factor)) factor.blocks.clear();
    }
    if (factors.size() == 1) factors[0].size = Spec::kWholeSize;
    spec.dims.emplace_back(std::move(factors));
  }
  return ShardingAttr::get(mesh.getContext(), mesh, spec);
}

Axes Sharding::splitAxes() const {
  Axes axes;
  for (const DimLayout& layout : dims) llvm::append_range(axes, axesOf(layout));
  llvm::sort(axes);
  return axes;
}

bool Sharding::splitsOver(int axis) const {
  return llvm::any_of(dims, [&](const DimLayout& layout) {
    return llvm::any_of(layout,
                        [&](const Factor& each) { return llvm::is_contained(each.axes, axis); });
  });
}

Sharding Sharding::withPartial(Axes axes, nn::Reduction kind) const {
  std::erase_if(axes, [&](int axis) { return mesh.getSizes()[axis] == 1; });
  llvm::sort(axes);
  const nn::Reduction canonical = axes.empty() ? nn::Reduction::Sum : kind;
  return {mesh, shape, dims, std::move(axes), canonical};
}

Shape Sharding::localShape(ArrayRef<int64_t> coordinates) const {
  Shape local;
  for (auto [layout, size] : llvm::zip_equal(dims, shape)) {
    local.push_back(localSize(mesh.getSizes(), layout, size, coordinates));
  }
  return local;
}

int64_t Sharding::largestLocalElements() const {
  int64_t count = 1;
  for (auto [layout, size] : llvm::zip_equal(dims, shape)) count *= largestLocalSize(layout, size);
  return count;
}

const Interned& intern(const Sharding& sharding) {
  const ShardingAttr attr = sharding.attr();
  return remembered(attr.getContext(), Facts(attr, sharding.shape),
                    [&] { return Interned{sharding, attr}; });
}

const Interned& intern(ShardingAttr attr, ArrayRef<int64_t> shape) {
  return *remembered(attr.getContext(), Facts(attr, shape),
                     [&] { return &intern(Sharding::from(attr, shape)); });
}

ShardingAttr shardingAttrOf(Value value) {
  Operation* op = value.getDefiningOp();
  return op ? op->getAttrOfType<ShardingAttr>(shardingNameFor(op)) : nullptr;
}

const Sharding& shardingOf(Value value) { return internedOf(value); }

const Interned& internedOf(Value value) { return intern(shardingAttrOf(value), shapeOf(value)); }

void setSharding(Value value, ShardingAttr sharding) {
  Operation* op = value.getDefiningOp();
  op->setAttr(shardingNameFor(op), sharding);
}

}  // namespace meshwright::dist
