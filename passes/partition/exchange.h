// One step of a reshard, as one rank takes it.
#pragma once

#include "dialects/dist/step.h"
#include "dialects/exec/ops.h"

namespace meshwright {

/// A tensor that is cut along one dimension: [outer, the sum of `blocks`, inner]. Piece i is
/// [outer, blocks[i], inner], and travels row-major.
struct Cut {
  int64_t outer = 1;
  Shape blocks;
  int64_t inner = 1;

  Shape pieceElements() const;
};

struct Exchange {
  dist::Step step;
  /// How the operand is cut for the members of the rank's group. For a local slice the blocks are
  /// the lengths before and after.
  Cut sent;
  Cut received;  // How their pieces make up the result.
  Shape counts;  // As `exec.start` has them.
  /// The one thing in which ranks of a class may differ: where a local slice starts, or the rank's
  /// place in its group when a partial value is made.
  int64_t rankConstant = 0;

  static Exchange at(const dist::Sharding& from, const dist::Sharding& to,
                     ArrayRef<int64_t> coordinates);

  /// Numbers that are equal for ranks on which the step is the same ops.
  void appendSignature(std::vector<int64_t>& signature) const;
};

/// Builds the step for the ranks at `coordinates`, which are of one class.
Value buildExchange(nn::Tensor local, const dist::Sharding& from, const dist::Sharding& to,
                    ArrayRef<Shape> coordinates);

}  // namespace meshwright
