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
  static constexpr int64_t kWhole = -1;

  SmallVector<Factor> factors;
  /// The operands' dimensions, then the results'.
  SmallVector<SmallVector<Dim>> tensors;
  Reduction reduction = Reduction::Sum;
  /// The op is linear in each of these sets, jointly: partial sums in all of a set may pass.
  SmallVector<OperandSet> linearSets;

  /// A rule with one factor per dimension. `labels` has a list per operand and result, in which
  /// equal numbers are one factor, or `kWhole`. Factors that no result has are reduced.
  static FactorRule labelled(Operation* op, ArrayRef<Shape> labels);
  /// All tensors share all dimensions, except for those in `whole`.
  static FactorRule elementwise(Operation* op, ArrayRef<int64_t> whole = {});

  FactorRule linearIn(ArrayRef<OperandSet> sets) &&;
};

}  // namespace meshwright::nn
