// Reads tensors that depend on nothing but their own coordinates, whatever their size.
#pragma once

#include "dialects/mlir.h"

namespace meshwright::nn {

/// The integers `constant + steps[0] * i0 + steps[1] * i1 + ...`. A dimension of size 1 has step 0.
struct Ramp {
  int64_t constant = 0;
  Shape steps;

  bool operator==(const Ramp&) const = default;
};

std::optional<Ramp> rampOf(Value tensor);

/// A tensor that holds `inside` where `test` is at least 0, and `outside` elsewhere.
struct TwoSided {
  Ramp test;
  double inside;
  double outside;
};

std::optional<TwoSided> twoSidedOf(Value tensor);

}  // namespace meshwright::nn
