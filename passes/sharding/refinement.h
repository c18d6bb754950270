// Shardings that split a tensor over one more axis, or one fewer.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

/// `dim` split further over `axis`, each of its blocks as evenly as can be.
dist::Sharding refined(dist::Sharding sharding, size_t dim, int axis);

/// The dimension that leaves the smallest tiles when it is refined; nothing if none shrinks them.
std::optional<size_t> bestDimToRefine(const dist::Sharding& sharding, int axis);

/// Refined over each of `axes` in turn, along the best dimension.
dist::Sharding spreadOver(dist::Sharding sharding, const dist::Axes& axes);

/// The layout of `dim` that has one more axis and leads on to that of `guide`. Nothing unless the
/// guide's layout is a refinement, on the same mesh.
std::optional<dist::DimLayout> nextTowards(const dist::Sharding& sharding, size_t dim,
                                           const dist::Sharding& guide);

/// The axes of more than one rank along which all ranks hold the same.
dist::Axes replicaAxes(const dist::Sharding& sharding);

}  // namespace meshwright
