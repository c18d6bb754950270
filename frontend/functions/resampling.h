// Resizes images and other grids by interpolation.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

struct Resampling {
  Interpolation kind = Interpolation::Nearest;
  /// The cubic's slope at a distance of 1.
  double cubicSlope = -0.75;
  /// Above 1, the filter is widened by this factor, against aliasing.
  double spread = 1;
  /// Whether taps beyond the border are left out, rather than repeating the border.
  bool excludeOutside = false;
};

/// Fails if `resample` should not be asked for `size` elements along `dim`.
LogicalResult checkResampling(Tensor x, int64_t dim, double size, const Resampling& options);

/// Element i of the result along `dim` is `x` at `positions[i]`. For Nearest those are whole.
Tensor resample(Tensor x, int64_t dim, ArrayRef<double> positions, const Resampling& options);

}  // namespace meshwright::fn
