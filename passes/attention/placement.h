// Where attention reads and writes its matrices, so that the views around it cost no copies.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// Matrices [batch..., rows, columns] that lie in `tensor`.
struct Placement {
  Value tensor;
  Shape sizes;
  nn::Strides view;

  /// `matrices` in itself. Its leading dimensions have as many elements as `batch`.
  static Placement dense(Value matrices, ArrayRef<int64_t> batch);
  bool hasDenseRows() const { return sizes.back() == 1 || view.strides.back() == 1; }
  bool hasDenseColumns() const { return view.strides[sizes.size() - 2] == 1; }
};

/// The leading dimensions of `operands` without those of size 1, cut where that lets strides say
/// more: grouped heads become groups and the heads within one.
Shape batchOf(ArrayRef<Value> operands);

/// In the furthest tensor of which `matrices` is a view with strides that `suit`.
Placement sourceOf(Value matrices, ArrayRef<int64_t> batch,
                   function_ref<bool(const Placement&)> suit);

/// Where a result is best written.
struct Destination {
  Placement placement;  // In the tensor whose type the instruction's result takes.
  /// If that tensor is only one of several readings of the result: the result, perhaps rounded.
  /// It is then this that has to be replaced, by a view.
  Value shared;
};

/// Follows transposes, reshapes and roundings. Results that are then joined share one tensor.
SmallVector<Destination> destinationsOf(ArrayRef<Value> results, ArrayRef<int64_t> batch);

}  // namespace meshwright
