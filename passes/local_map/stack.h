// The pieces that ranks hold, stacked into global tensors. A stack has a leading dimension for each
// mesh axis over which the pieces vary, split so that every rank holds its own piece. Ops on stacks
// are ordinary ops, so they have derivatives of any order, and those are the one-device ones.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

struct Stack {
  nn::Tensor tensor;
  dist::Axes varies;  // Ascending.

  int64_t lead() const { return std::ssize(varies); }
  ArrayRef<int64_t> pieceShape() const { return tensor.shape().drop_front(lead()); }
};

/// A stack for each cell of a Grid.
using Stacks = SmallVector<Stack>;

/// The mesh, cut along each axis into runs of coordinates. A cell is a run of each axis: a box of
/// ranks whose pieces have equal shapes. With even shards there is one cell.
class Grid {
 public:
  /// Ranks that hold different amounts under any of `shardings` go to different cells.
  Grid(dist::MeshAttr mesh, ArrayRef<dist::Sharding> shardings);

  dist::MeshAttr mesh() const { return mesh_; }
  int64_t cellCount() const { return elementsIn(runCounts_); }
  /// Those of the cell's first rank.
  Shape coordinatesOf(int64_t cell) const;
  int64_t cellAt(ArrayRef<int64_t> coordinates) const;
  /// The cells that differ only along `axis`, in order.
  SmallVector<Shape> linesAlong(int axis) const;
  /// The axes with more than one rank.
  dist::Axes allAxes() const;
  Shape leadOf(int64_t cell, const dist::Axes& varies) const;

  /// The same pieces, as a stack that varies over `axes` too.
  Stack widen(int64_t cell, const Stack& stack, const dist::Axes& axes) const;
  /// Marks the stack to lie with each piece on its rank.
  Stack pin(int64_t cell, const Stack& stack) const;
  static Stack reshape(const Stack& stack, ArrayRef<int64_t> pieceShape);

  /// Gives each rank its block of `dim`, as `factor` deals them. The pieces do not vary over its
  /// axes.
  void split(Stacks& stacks, int64_t dim, const dist::Factor& factor) const;
  /// Gives each rank its group's pieces, joined along `dim`. False if their other sizes differ.
  bool join(Stacks& stacks, int64_t dim, const dist::Axes& axes) const;
  /// Gives each rank the reduction of its group's pieces. False if their shapes differ.
  bool reduce(Stacks& stacks, nn::Reduction kind, int axis) const;

 private:
  struct Run {
    int64_t begin;
    int64_t length;
  };

  Run runOf(int64_t cell, int axis) const;
  Stack splitOverFirst(int64_t cell, const Stack& stack, int64_t dim,
                       const dist::Factor& factor) const;
  /// Widens the stacks of a line to the same axes, `axis` among them.
  SmallVector<Stack> alike(const Stacks& stacks, ArrayRef<int64_t> line, int axis) const;
  bool joinOver(Stacks& stacks, int64_t dim, int axis) const;
  nn::Tensor markDim(nn::Tensor x, int64_t dim, const dist::Factor& factor) const;

  dist::MeshAttr mesh_;
  SmallVector<SmallVector<Run>> runs_;  // By axis.
  Shape runCounts_;
};

}  // namespace meshwright
