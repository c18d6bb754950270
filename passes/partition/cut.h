// How a tile falls into one piece for each member of a group along some mesh axes.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

/// The tile is viewed with a dimension per side, and a piece has one block of each.
class Cut {
 public:
  struct Side {
    dist::Axes axes;  // Those that choose the block. With none, there is one.
    Shape blocks;

    int64_t length() const { return startOf(std::ssize(blocks)); }
    int64_t startOf(int64_t block) const;
  };

  /// The tile of `coarse` at `coordinates`, cut as `fine` is over `axesByDim`, its minor axes.
  /// Members are in row-major order over `memberAxes`.
  Cut(const dist::Sharding& coarse, const dist::Sharding& fine, ArrayRef<dist::Axes> axesByDim,
      dist::Axes memberAxes, ArrayRef<int64_t> coordinates);

  ArrayRef<Side> sides() const { return sides_; }
  Shape shape() const;
  /// The block of each side that is the piece of the rank at `coordinates`.
  Shape blocksAt(ArrayRef<int64_t> coordinates) const;
  Shape pieceShape(ArrayRef<int64_t> blocks) const;
  /// By member.
  Shape pieceElements() const;

  /// The pieces of `tile`, one after another.
  nn::Tensor pack(nn::Tensor tile) const;
  /// The inverse, up to a reshape.
  nn::Tensor unpack(nn::Tensor pieces) const;

 private:
  void addSide(Side side);
  /// Calls `visit` with the blocks of each member's piece in turn.
  void forEachPiece(function_ref<void(ArrayRef<int64_t>)> visit) const;
  /// The side whose blocks are the members' pieces, in order, if there is one.
  std::optional<int64_t> onlyCutSide() const;
  bool isPackedAlready() const;
  bool isEven() const;
  /// For equal pieces: a shape with a dimension for each axis too, and the order that packs it.
  std::pair<Shape, Shape> evenView() const;

  ArrayRef<int64_t> mesh_;
  dist::Axes memberAxes_;
  SmallVector<Side> sides_;
};

}  // namespace meshwright
