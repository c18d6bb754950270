// How an op may be split, as data.
#pragma once

#include "dialects/mlir.h"

#include "dialects/nn/enums.h.inc"

namespace meshwright::nn {

/// An einsum-like description of an op. Splitting a factor the same way in every tensor that has
/// it splits the op into independent pieces.
struct FactorRule {
  enum class Kind : uint8_t {
    Parallel,
    Reduced,  // Splitting it leaves a result that is partial under `reduction`.
    Whole,    // It cannot be split.
  };
  struct Factor {
    int64_t size = 1;
    Kind kind = Kind::Parallel;
  };
  /// A dimension's factors, outermost first. With none, the dimension stays whole.
  using Dim = SmallVector<int, 2>;
  using OperandSet = SmallVector<unsigned, 2>;
  /// Ties dimensions of different sizes, each with one factor of its own: index i of a narrow one
  /// meets the indices `offset + i * stride + [0, reach)` of the wide one. They are split over the
  /// same axes, in any blocks, and a rank fetches what its part needs from the others: a halo.
  struct Window {
    struct Side {
      unsigned tensor;  // A position in `tensors`.
      int64_t dim;
      int64_t offset = 0;
    };
    Side wide;
    SmallVector<Side, 2> narrow;
    int64_t stride = 1;
    int64_t reach = 1;
    bool cyclic = false;  // The wide dimension's indices wrap around.
  };
  static constexpr int64_t kWhole = -1;

  SmallVector<Factor> factors;
  /// The operands' dimensions, then the results'.
  SmallVector<SmallVector<Dim>> tensors;
  SmallVector<Window, 0> windows;  // Only a Positional op has any.
  Reduction reduction = Reduction::Sum;
  /// The op is linear in each of these sets, jointly: partial sums in all of a set may pass.
  SmallVector<OperandSet> linearSets;

  /// A rule with one factor per dimension. `labels` has a list per operand and result, in which
  /// equal numbers are one factor, or `kWhole`. Factors that no result has are reduced.
  static FactorRule labelled(Operation* op, ArrayRef<Shape> labels);
  /// All tensors share all dimensions, except for those in `whole`.
  static FactorRule elementwise(Operation* op, ArrayRef<int64_t> whole = {});

  /// All tensors share as many leading dimensions as the result has. Any others are whole.
  static FactorRule leading(Operation* op);

  FactorRule linearIn(ArrayRef<OperandSet> sets) &&;

  bool isLinearIn(unsigned operand) const;
};

}  // namespace meshwright::nn
