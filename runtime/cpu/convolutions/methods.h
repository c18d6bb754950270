// The ways in which the CPU does a convolution. Ours are for float32.
#pragma once

#include <algorithm>

#include "runtime/cpu/matmul.h"
#include "runtime/cpu/tiles/kernels.h"

namespace meshwright::cpu {

// A Convolution's sizes, always with three dimensions.
struct ConvolutionShape {
  struct Axis {
    int64_t x = 1;
    int64_t w = 1;
    int64_t y = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding = 0;

    int64_t position(int64_t window, int64_t tap) const {
      return (window * stride) + (tap * dilation) - padding;
    }
    // By how many strides a window's last tap is past its first.
    int64_t halo() const { return (w - 1) * dilation / stride; }
    bool isPointwise() const { return w == 1 && stride == 1 && padding == 0 && x == y; }
  };

  explicit ConvolutionShape(const program::Convolution& convolution);

  // The elements of one channel, or of one window.
  int64_t xSize() const { return depth.x * height.x * width.x; }
  int64_t ySize() const { return depth.y * height.y * width.y; }
  int64_t taps() const { return depth.w * height.w * width.w; }
  bool isFlat() const { return depth.isPointwise() && depth.x == 1; }
  bool isPointwise() const {
    return depth.isPointwise() && height.isPointwise() && width.isPointwise();
  }

  program::Convolution::Kind kind;
  int64_t batch;
  int64_t groups;
  int64_t inputs;
  int64_t outputs;
  Axis depth;  // Those that the convolution lacks come first.
  Axis height;
  Axis width;
};

// What an operation runs on.
struct Workplace {
  ThreadPool& pool;
  Scratch& scratch;
  const TileKernels& kernels;
};

// Products with the windows copied out, or with x itself for windows of one element. For any shape.
std::unique_ptr<DeviceOperation> prepareUnfolding(const ConvolutionShape& shape,
                                                  const Workplace& place);

// Sums over the taps, with no products of matrices: for few channels, in at most two dimensions.
bool fitsDirect(const ConvolutionShape& shape);
std::unique_ptr<DeviceOperation> prepareDirect(const ConvolutionShape& shape,
                                               const Workplace& place);

// 4/9 of the multiplications, for dense windows of 3 x 3 with strides of 1.
bool fitsWinograd(const ConvolutionShape& shape);
std::unique_ptr<DeviceOperation> prepareWinograd(const ConvolutionShape& shape,
                                                 const Workplace& place);

// oneDNN's, of any type. Null if it has only its slow reference code, unless `takesReference`.
absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareLibraryConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch,
    bool takesReference);

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

// The length of the fewest equal pieces of at most `most` that cover `size`.
inline int64_t evenPiece(int64_t size, int64_t most) {
  return divideUp(size, divideUp(size, std::max<int64_t>(most, 1)));
}

// At least `floats`, in an odd number of cache lines. Rows that far apart fall into different sets.
inline int64_t oddLines(int64_t floats) { return (divideUp(floats, 16) | 1) * 16; }

}  // namespace meshwright::cpu
