// The operators that Tensor and Lanes share, so that one formula serves for both.
#pragma once

#include "dialects/nn/factor_rule.h"

namespace meshwright::nn {

/// Derives the other operators from T's +, -, *, /, `compare`, `select` and `filled`.
/// A number beside a T takes the T's type.
template <typename T>
class Arithmetic {
  friend T operator+(T a, double b) { return a + a.filled(b); }
  friend T operator+(double a, T b) { return b.filled(a) + b; }
  friend T operator-(T a, double b) { return a - a.filled(b); }
  friend T operator-(double a, T b) { return b.filled(a) - b; }
  friend T operator*(T a, double b) { return a * a.filled(b); }
  friend T operator*(double a, T b) { return b * b.filled(a); }
  friend T operator/(T a, double b) { return a / a.filled(b); }
  friend T operator/(double a, T b) { return b.filled(a) / b; }

  friend T equal(T a, T b) { return compare(Comparison::Eq, a, b); }
  friend T operator<(T a, T b) { return compare(Comparison::Lt, a, b); }
  friend T operator<=(T a, T b) { return compare(Comparison::Le, a, b); }
  friend T operator>(T a, T b) { return compare(Comparison::Gt, a, b); }
  friend T operator>=(T a, T b) { return compare(Comparison::Ge, a, b); }
  friend T equal(T a, double b) { return equal(a, a.filled(b)); }
  friend T operator<(T a, double b) { return a < a.filled(b); }
  friend T operator<=(T a, double b) { return a <= a.filled(b); }
  friend T operator>(T a, double b) { return a > a.filled(b); }
  friend T operator>=(T a, double b) { return a >= a.filled(b); }

  friend T select(T condition, T a, double b) { return select(condition, a, a.filled(b)); }
  friend T select(T condition, double a, T b) { return select(condition, b.filled(a), b); }

  Arithmetic() = default;
  friend T;
};

/// `value` as a scalar attribute of `type`.
TypedAttr scalarAttr(Type type, double value);

/// The value that leaves a reduction unchanged.
TypedAttr identityOf(Reduction kind, Type type);

}  // namespace meshwright::nn
