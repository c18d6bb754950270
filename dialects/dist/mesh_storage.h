// What a MeshAttr keeps: its parameters, and an index from ranks to positions.
#pragma once

#include "dialects/dist/attrs.h"

namespace meshwright::dist::detail {

struct MeshAttrStorage : mlir::AttributeStorage {
  using KeyTy = std::tuple<ArrayRef<StringAttr>, ArrayRef<int64_t>, ArrayRef<int64_t>>;

  bool operator==(const KeyTy& key) const { return key == getAsKey(); }
  KeyTy getAsKey() const { return {names, sizes, ranks}; }

  static MeshAttrStorage* construct(mlir::AttributeStorageAllocator& allocator, const KeyTy& key) {
    auto* storage = new (allocator.allocate<MeshAttrStorage>()) MeshAttrStorage;
    storage->names = allocator.copyInto(std::get<0>(key));
    storage->sizes = allocator.copyInto(std::get<1>(key));
    storage->ranks = allocator.copyInto(std::get<2>(key));
    Shape positions = range(0, std::ssize(storage->ranks));
    std::ranges::sort(positions, {}, [&](int64_t position) { return storage->ranks[position]; });
    storage->positionsByRank = allocator.copyInto(ArrayRef(positions));
    return storage;
  }

  ArrayRef<StringAttr> names;
  ArrayRef<int64_t> sizes;
  ArrayRef<int64_t> ranks;
  ArrayRef<int64_t> positionsByRank;
};

}  // namespace meshwright::dist::detail
