// The dist dialect's attributes. attrs.td documents them.
#pragma once

#include "dialects/dist/layout.h"
#include "dialects/nn/ops.h"

#include "dialects/dist/dialect.h.inc"

namespace meshwright::dist {

inline constexpr StringLiteral kMeshAttr = "dist.mesh";
inline constexpr StringLiteral kShardingAttr = "dist.sharding";
inline constexpr int64_t kMaxRanks = int64_t{1} << 16;

namespace detail {
struct MeshAttrStorage;
}  // namespace detail

/// A sharding as it is written, without the tensor's shape.
struct Spec {
  /// The size of a factor that spans its dimension. A factor without blocks has the default ones.
  static constexpr int64_t kWholeSize = -1;

  std::vector<std::optional<DimLayout>> dims;  // Nothing: left to the compiler.
  Axes partial;
  nn::Reduction reduction = nn::Reduction::Sum;

  bool operator==(const Spec&) const = default;
};

llvm::hash_code hash_value(const Spec& spec);  // NOLINT(readability-identifier-naming)

}  // namespace meshwright::dist

#define GET_ATTRDEF_CLASSES
#include "dialects/dist/attrs.h.inc"
