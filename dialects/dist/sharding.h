// A sharding together with its tensor's shape, in the form that passes compute with.
#pragma once

#include "dialects/dist/attrs.h"

namespace meshwright::dist {

struct Sharding {
  MeshAttr mesh;
  Shape shape;
  std::vector<DimLayout> dims;
  Axes partial;                                  // Ascending.
  nn::Reduction reduction = nn::Reduction::Sum;  // Sum, if nothing is partial.

  static Sharding replicated(MeshAttr mesh, ArrayRef<int64_t> shape);
  /// Dimensions that `attr` leaves open are whole.
  static Sharding from(ShardingAttr attr, ArrayRef<int64_t> shape);
  ShardingAttr attr() const;

  bool operator==(const Sharding&) const = default;

  /// The axes that split a dimension, ascending.
  Axes splitAxes() const;
  bool splitsOver(int axis) const;
  bool isPartialOver(int axis) const { return llvm::is_contained(partial, axis); }
  Sharding withPartial(Axes axes, nn::Reduction kind) const;
  Sharding reduced() const { return withPartial({}, reduction); }

  Shape localShape(ArrayRef<int64_t> coordinates) const;
  int64_t largestLocalElements() const;
};

/// The context keeps one of each, so its address stands for its value.
struct Interned : Sharding {
  ShardingAttr attribute;  // What `attr` gives.
};

const Interned& intern(const Sharding& sharding);
/// The same for `Sharding::from(attr, shape)`.
const Interned& intern(ShardingAttr attr, ArrayRef<int64_t> shape);

/// Null if the value has none.
ShardingAttr shardingAttrOf(Value value);
/// The value must have one.
const Sharding& shardingOf(Value value);
const Interned& internedOf(Value value);
inline MeshAttr meshOf(Value value) { return shardingAttrOf(value).getMesh(); }
void setSharding(Value value, ShardingAttr sharding);

}  // namespace meshwright::dist
