// What one iteration of a stage's loops computes, for every back end and for analysis.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// How many elements a stage combines into each of its own.
int64_t reducedCount(nn::ReduceOp op);

/// The length of a stage's loop when its work is cut into `rows` rows. Each element of a reduction
/// is a row.
int64_t rowLength(Value stage, int64_t rows);

/// The element of `stage` at that place or, for a reduction, the element that it takes in.
nn::Lanes stageElement(nn::ElementEmitter& emitter, Value stage, int64_t rows, const nn::Index& row,
                       const nn::Index& column);

/// A cumsum as [outer, length, inner], summed along the middle.
struct ScanShape {
  int64_t outer;
  int64_t length;
  int64_t inner;

  static ScanShape of(nn::CumsumOp op);
  nn::Index at(const nn::Index& slab, const nn::Index& step, const nn::Index& column) const {
    return (((slab * length) + step) * inner) + column;
  }
};

/// A scatter as [outer, updates, inner] added into [outer, bound, inner].
struct ScatterShape {
  int64_t outer;
  int64_t updates;
  int64_t bound;
  int64_t inner;

  static ScatterShape of(nn::ScatterAddOp op);
  nn::Index at(const nn::Index& slab, const nn::Index& row, const nn::Index& column) const {
    return (((slab * bound) + row) * inner) + column;
  }
  /// The row, checked, into which an update goes.
  nn::Index target(nn::ElementEmitter& emitter, nn::ScatterAddOp op, const nn::Index& slab,
                   const nn::Index& update) const;
  nn::Lanes addend(nn::ElementEmitter& emitter, nn::ScatterAddOp op, const nn::Index& slab,
                   const nn::Index& update, const nn::Index& column) const;
};

}  // namespace meshwright
