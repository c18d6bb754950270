// The functions of ConvolutionKernels, which describes them.
#pragma once

#include "runtime/cpu/tiles/convolution_kernels.h"
#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {

void splitPhases(const float* image, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                 float* planes);
void mergePhases(const float* planes, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                 float* image);

void sumTaps(const TapSums& sums, const float* weights);
void correlateTaps(const TapSums& sums, double* weights);

void imageToPoints(const float* planes, int64_t planeStride, int64_t rows, int64_t columns,
                   float* points, int64_t pointStride);
void pointsToResult(const float* points, int64_t pointStride, int64_t tiles, float* planes,
                    int64_t planeStride);
void weightsToPoints(const float* weights, int64_t count, bool reverses, float* points,
                     int64_t pointStride);

inline constexpr ConvolutionKernels kConvolutionKernels{
    splitPhases,   mergePhases,    sumTaps,        correlateTaps,
    imageToPoints, pointsToResult, weightsToPoints};

}  // namespace meshwright::cpu::MW_TILES
