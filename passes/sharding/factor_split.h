// A layout for each factor of an op's rule, from which the shardings of all its tensors follow.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

/// An op's tensors are its operands and then its results, as in its rule.
SmallVector<Value> tensorsOf(Operation* op);

/// The like of `sharding` on another mesh: by position if the meshes have one shape, and otherwise
/// through the axes that both have. It is not partial.
dist::Sharding onMesh(const dist::Sharding& sharding, dist::MeshAttr mesh);

/// The nearest layout of a dimension of `size` that uses no axis which `isTaken`.
dist::DimLayout withoutAxes(dist::MeshAttr mesh, dist::DimLayout layout, int64_t size,
                            function_ref<bool(int)> isTaken);

/// The mesh whose one axis counts micro-batches. No model can name that axis.
dist::MeshAttr microBatchMesh(MLIRContext* context, int64_t count);
bool isMicroBatchMesh(dist::MeshAttr mesh);

class FactorSplit {
 public:
  /// Starts with every factor whole.
  FactorSplit(const nn::FactorRule& rule, dist::MeshAttr mesh)
      : rule_(&rule), mesh_(mesh), layouts_(rule.factors.size()), isGuess_(rule.factors.size()) {}

  /// Splits the factors of tensor `position` as `sharding` does, over the axes that are
  /// still free, except those that are split already or must stay whole.
  void adopt(size_t position, const dist::Sharding& sharding);

  /// Then splits those factors further that `sharding` splits over more axes, if these are free.
  void refine(size_t position, const dist::Sharding& sharding);

  /// Not partial.
  dist::Sharding shardingOf(size_t position, ArrayRef<int64_t> shape) const;
  /// The axes over which a reduced factor is split, so that the result is partial.
  dist::Axes reducedAxes() const;
  bool uses(int axis) const { return llvm::is_contained(used_, axis); }

 private:
  Shape sizesOf(const nn::FactorRule::Dim& dim) const;
  SmallVector<dist::DimLayout> project(const nn::FactorRule::Dim& dim,
                                       const dist::DimLayout& layout) const;
  /// The factors of the window that `factor` belongs to; none if there is no such window.
  SmallVector<int> tiedTo(int factor) const;
  void split(int factor, const dist::DimLayout& layout);

  const nn::FactorRule* rule_;
  dist::MeshAttr mesh_;
  SmallVector<dist::DimLayout> layouts_;
  SmallVector<bool> isGuess_;  // A window's factor that has default blocks until its tensor speaks.
  dist::Axes used_;
};

}  // namespace meshwright
