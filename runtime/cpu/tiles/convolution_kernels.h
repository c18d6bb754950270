// The vector code of convolutions. It works on *planes*: copies of an image in which the elements
// that one tap meets in consecutive windows are consecutive too.
#pragma once

#include <cstdint>

namespace meshwright::cpu {

// Floats past a plane's end that the functions here may read or overwrite.
constexpr int64_t kPlaneSlack = 64;

// An image has a plane for each *phase* (a, b), with a below `rowStride` and b below
// `columnStride`, in row-major order. Its element [r, q] is the image's [r * rowStride + a - top, q
// * columnStride
// + b - left], or 0 if there is none.
struct PlaneGrid {
  int64_t height = 0;  // Of the image.
  int64_t width = 0;
  int64_t lineStride = 0;
  int64_t rowStride = 1;
  int64_t columnStride = 1;
  int64_t top = 0;
  int64_t left = 0;
  int64_t pitch = 0;        // The elements in a plane's row.
  int64_t planeStride = 0;  // It leaves kPlaneSlack after the rows that are in use.
};

// Offsets of a run of elements in some planes, and of the weight that they meet.
struct Tap {
  int32_t source;
  int32_t weight;
};

// Relates each of `channels` planes to runs of `positions` elements of `source`, one for each tap.
struct TapSums {
  const float* source = nullptr;
  const Tap* taps = nullptr;
  int64_t tapCount = 0;
  int64_t positions = 0;
  float* planes = nullptr;
  int64_t planeStride = 0;
  int64_t channels = 0;
  int64_t weightStride = 0;  // From one channel's weights to the next's.
};

// Winograd's F(2 x 2, 3 x 3) turns a tile of 2 x 2 windows into 16 *points*, in each of which the
// convolution is a product of matrices. The points of one tile or weight lie `pointStride` apart.
constexpr int64_t kPoints = 16;

struct ConvolutionKernels {
  // Rows of the planes from `firstRow` on, which become their first.
  void (*splitPhases)(const float* image, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                      float* planes);
  void (*mergePhases)(const float* planes, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                      float* image);

  // Sets each plane to the weighted sum of the runs.
  void (*sumTaps)(const TapSums& sums, const float* weights);
  // Adds to each weight the dot product of its run and its plane.
  void (*correlateTaps)(const TapSums& sums, double* weights);

  // From the four phases of `rows` + 1 rows of `columns` + 1, to rows * columns tiles.
  void (*imageToPoints)(const float* planes, int64_t planeStride, int64_t rows, int64_t columns,
                        float* points, int64_t pointStride);
  // From points to the four phases of the result.
  void (*pointsToResult)(const float* points, int64_t pointStride, int64_t tiles, float* planes,
                         int64_t planeStride);
  // For `count` windows of 3 x 3 weights, perhaps reversed.
  void (*weightsToPoints)(const float* weights, int64_t count, bool reverses, float* points,
                          int64_t pointStride);
};

}  // namespace meshwright::cpu
