// What a rank holds of a tensor, be it a whole block or a flat range of one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/program/layout.h"

namespace meshwright {

// The elements of `block` whose row-major positions in it are in `range`, stored in that order.
struct Portion {
  TensorPart block;
  IndexRange range;

  int64_t elements() const { return range.length(); }
  // Up to `count` elements, from its `first` on.
  Portion slice(int64_t first, int64_t count) const;
  auto operator<=>(const Portion&) const = default;
};

Portion allOf(TensorPart block);

// Whether the ranks hold flat ranges of their blocks.
inline bool isPartitioned(const program::Tensor& tensor) { return !tensor.flat().axes().empty(); }

// It has no elements if the rank holds none.
Portion heldPortion(const program::Program& program, const program::Tensor& tensor, int rank);

// Where flat state lies on the rank at `coordinates`, whose block has `blockElements`.
struct FlatPlace {
  IndexRange range;    // In the block.
  int64_t offset = 0;  // In elements, from the rank's Placement.
};
FlatPlace flatPlace(const program::Mesh& mesh, const program::Tensor::Flat& flat,
                    std::span<const int64_t> coordinates, int64_t blockElements);

// A part whose elements are consecutive in a portion's storage, from `offset` on.
struct Box {
  TensorPart part;
  int64_t offset = 0;
};

// The portion as boxes, in order: fewer than two for each dimension, or the one of a scalar.
std::vector<Box> boxesOf(const Portion& portion);

}  // namespace meshwright
