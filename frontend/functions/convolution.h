// Convolutions and pools with PyTorch's arguments. Inputs are [N, C, spatial...] or, without a
// batch, [C, spatial...]. A list has a number per spatial dimension, or one for all, or none for
// the default.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

struct WindowOptions {
  enum class Padding : uint8_t {
    Listed,
    SameUpper,  // For ceil(size / stride) windows, an odd element going last: PyTorch's "same".
    SameLower,  // Likewise, with it going first.
  };
  Shape strides;  // By default 1 for a convolution, and the kernel's size for a pool.
  Shape dilations;
  Shape padding;
  Shape paddingAfter;  // By default `padding`.
  Padding mode = Padding::Listed;
};

/// `weight` is [outputs, inputs / groups, kernel...], with 1 to 3 kernel dimensions. `bias` may be
/// null.
Result conv(Tensor x, Tensor weight, Tensor bias, const WindowOptions& options, int64_t groups = 1);
/// `weight` is [inputs, outputs / groups, kernel...]. The "same" modes give `size * stride`, or
/// else `outputSizes`.
Result convTranspose(Tensor x, Tensor weight, Tensor bias, const WindowOptions& options,
                     int64_t groups = 1, ArrayRef<int64_t> outputPadding = {},
                     ArrayRef<int64_t> outputSizes = {});

// `kernel` and `sizes` have a number for each spatial dimension.
Result maxPool(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
               bool ceilMode = false);
/// Where those maxima are: int64, row-major within the spatial dimensions.
Result maxPoolIndices(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
                      bool ceilMode = false);
Result avgPool(Tensor x, ArrayRef<int64_t> kernel, const WindowOptions& options,
               bool ceilMode = false, bool countIncludePad = true,
               std::optional<int64_t> divisor = {});
/// The `power`-th root of each window's sum of powers. Like PyTorch it takes no absolute value.
Result lpPool(Tensor x, double power, ArrayRef<int64_t> kernel, const WindowOptions& options,
              bool ceilMode = false);
/// The `exponent`-th root, with the gradient 0 at 0.
Tensor rootOfPowers(Tensor total, double exponent);
/// Sizes of 1 make a global pool.
Result adaptiveAvgPool(Tensor x, ArrayRef<int64_t> sizes);
Result adaptiveMaxPool(Tensor x, ArrayRef<int64_t> sizes);

}  // namespace meshwright::fn
