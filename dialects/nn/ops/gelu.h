// The parts of GELU's formulas that its ops share.
#pragma once

#include <numbers>

#include "dialects/nn/lowering/lanes.h"

namespace meshwright::nn::gelu {

inline constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
inline constexpr double kLinear = 2 * kDensityAtZero;
inline constexpr double kCubic = 0.044715 * kLinear;

inline Lanes phi(Lanes x) { return 0.5 * (1 + emit<math::ErfOp>(x * (1 / std::numbers::sqrt2))); }

/// The argument of the approximation's tanh.
template <typename T>
T cubic(T x) {
  return x * (x * x * kCubic + kLinear);
}

template <typename T>
T cubicSlope(T x) {
  return x * x * (3 * kCubic) + kLinear;
}

inline Lanes approximate(Lanes x) { return x * 0.5 * (1 + emit<math::TanhOp>(cubic(x))); }

/// The approximation's first derivative, where `t` is tanh(cubic(x)).
template <typename T>
T tanhSlope(T x, T t) {
  return 0.5 * (1 + t + x * (1 - t * t) * cubicSlope(x));
}

/// Its second derivative.
template <typename T>
T tanhCurvature(T x, T t) {
  const T slope = cubicSlope(x);
  return (1 - t * t) * (slope + x * (x * (3 * kCubic) - t * slope * slope));
}

}  // namespace meshwright::nn::gelu
