// How one dimension of a tensor is dealt to the ranks of a mesh.
#pragma once

#include <compare>
#include <optional>
#include <vector>

#include "dialects/mlir.h"

namespace meshwright::dist {

/// Positions of mesh axes, major first.
using Axes = std::vector<int>;
using Blocks = std::vector<int64_t>;

/// One digit of a dimension's index. The rank at the k-th coordinate over `axes` holds the k-th
/// block of its values. Without axes it is whole and has no blocks.
struct Factor {
  int64_t size = 1;
  Axes axes;
  Blocks blocks;

  auto operator<=>(const Factor&) const = default;
};

/// Factors, outermost first; none if the dimension is whole. Functions here take and return the
/// canonical form, in which layouts that hold the same indices on the same axes are equal.
using DimLayout = std::vector<Factor>;

/// The number of coordinates over `axes`. `mesh` holds the axes' sizes, here and below.
int64_t extentOf(ArrayRef<int64_t> mesh, const Axes& axes);

/// ceil(size / count) each, until `size` runs out.
Blocks defaultBlocks(int64_t size, int64_t count);

DimLayout canonicalLayout(ArrayRef<int64_t> mesh, ArrayRef<Factor> factors);
DimLayout defaultLayout(ArrayRef<int64_t> mesh, int64_t size, const Axes& axes);

Axes axesOf(const DimLayout& layout);

/// The layout of a dimension that merges dimensions of these sizes and layouts.
DimLayout mergeLayouts(ArrayRef<int64_t> mesh, ArrayRef<int64_t> sizes, ArrayRef<DimLayout> parts);
/// The inverse; nothing if some rank's indices are not a product of indices of the parts.
std::optional<SmallVector<DimLayout>> separateLayout(ArrayRef<int64_t> mesh,
                                                     const DimLayout& layout,
                                                     ArrayRef<int64_t> sizes);

/// The last axis of a layout that is not whole.
inline int minorAxis(const DimLayout& layout) { return layout.back().axes.back(); }
/// What each rank holds after gathering over the minor axis.
DimLayout withoutMinorAxis(ArrayRef<int64_t> mesh, DimLayout layout);
/// The minor axes that `fine` has beyond `coarse`; nothing if gathering does not lead there.
std::optional<Axes> axesBeyond(ArrayRef<int64_t> mesh, DimLayout fine, const DimLayout& coarse);

/// Which block of `factor` the rank at `coordinates` holds.
int64_t blockIndex(ArrayRef<int64_t> mesh, const Factor& factor, ArrayRef<int64_t> coordinates);
/// How many indices that rank holds of a dimension of `size`.
int64_t localSize(ArrayRef<int64_t> mesh, const DimLayout& layout, int64_t size,
                  ArrayRef<int64_t> coordinates);
/// The most that any rank holds.
int64_t largestLocalSize(const DimLayout& layout, int64_t size);

}  // namespace meshwright::dist
