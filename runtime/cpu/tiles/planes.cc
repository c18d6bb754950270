// Copies between an image and the planes of its phases.
#include "runtime/cpu/tiles/convolution.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr auto kEveryLane = std::make_integer_sequence<int, kLanes>();

// Which lanes lie within [0, width) if the first is at `start`. Some do.
[[maybe_unused]] Integers lanesWithin(int64_t start, int64_t width) {
  const Integers lanes = laneNumbers();
  return (lanes >= static_cast<int32_t>(greater(-start, 0))) &
         (lanes < static_cast<int32_t>(lesser(width - start, kLanes)));
}

// Elements of a line from `start` on, with zeros outside it.
[[gnu::always_inline]] inline Vector loadWithin(const float* line, int64_t start, int64_t width) {
  if (start >= 0 && start + kLanes <= width) return load(line + start);
  if (start >= width || start <= -kLanes) return Vector{};
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(_mm512_movepi32_mask(bitsAs<__m512i>(lanesWithin(start, width))),
                               line + start);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(line + start, bitsAs<__m256i>(lanesWithin(start, width)));
#else
  Vector value{};
  for (int64_t at = greater(start, 0); at < lesser(start + kLanes, width); ++at) {
    value[at - start] = line[at];
  }
  return value;
#endif
}

[[gnu::always_inline]] inline void storeWithin(float* line, int64_t start, int64_t width,
                                               Vector value) {
  if (start >= 0 && start + kLanes <= width) return store(line + start, value);
  if (start >= width || start <= -kLanes) return;
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(line + start,
                        _mm512_movepi32_mask(bitsAs<__m512i>(lanesWithin(start, width))), value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(line + start, bitsAs<__m256i>(lanesWithin(start, width)), value);
#else
  for (int64_t at = greater(start, 0); at < lesser(start + kLanes, width); ++at) {
    line[at] = value[at - start];
  }
#endif
}

// Every other element of two vectors.
template <int kFirst, int... kLane>
Vector alternate(Vector low, Vector high, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(low, high, (2 * kLane + kFirst)...);
}

// The inverse: one half of the lanes of two vectors, taken in turn.
template <int kHalf, int... kLane>
Vector interleave(Vector even, Vector odd, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(even, odd,
                                 (kLane % 2 * kLanes + kHalf * kLanes / 2 + kLane / 2)...);
}

// Each round moves the lowest bit of an element's position to the top.
template <int kStride>
[[gnu::always_inline]] inline void dealOut(Vector (&vectors)[kStride]) {
#pragma GCC unroll 2
  for (int done = 1; done < kStride; done *= 2) {
    Vector dealt[kStride];
#pragma GCC unroll 2
    for (int pair = 0; pair < kStride / 2; ++pair) {
      dealt[pair] = alternate<0>(vectors[2 * pair], vectors[2 * pair + 1], kEveryLane);
      dealt[kStride / 2 + pair] =
          alternate<1>(vectors[2 * pair], vectors[2 * pair + 1], kEveryLane);
    }
    std::memcpy(vectors, dealt, sizeof(dealt));
  }
}

template <int kStride>
void splitLine(const float* line, int64_t width, const PlaneGrid& grid, float* row) {
  const int64_t pitch = grid.pitch;
  const int64_t left = grid.left;
  const int64_t planeStride = grid.planeStride;
  for (int64_t column = 0; column < pitch; column += kLanes) {
    Vector vectors[kStride];
#pragma GCC unroll 4
    for (int index = 0; index < kStride; ++index) {
      vectors[index] = loadWithin(line, column * kStride + index * kLanes - left, width);
    }
    dealOut(vectors);
#pragma GCC unroll 4
    for (int phase = 0; phase < kStride; ++phase) {
      store(row + phase * planeStride + column, vectors[phase]);
    }
  }
}

void splitAnyLine(const float* line, int64_t width, const PlaneGrid& grid, float* row) {
  for (int64_t phase = 0; phase < grid.columnStride; ++phase, row += grid.planeStride) {
    for (int64_t column = 0; column < grid.pitch; ++column) {
      const int64_t at = column * grid.columnStride + phase - grid.left;
      row[column] = at >= 0 && at < width ? line[at] : 0;
    }
  }
}

template <auto kSplitLine>
void splitLines(const float* image, PlaneGrid grid, int64_t firstRow, int64_t rows, float* planes) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t phase = 0; phase < grid.rowStride; ++phase) {
      const int64_t line = (firstRow + row) * grid.rowStride + phase - grid.top;
      const bool exists = line >= 0 && line < grid.height;
      kSplitLine(exists ? image + line * grid.lineStride : image, exists ? grid.width : 0, grid,
                 planes + phase * grid.columnStride * grid.planeStride + row * grid.pitch);
    }
  }
}

void mergeLine(const float* row, const PlaneGrid& grid, float* line) {
  const int64_t width = grid.width;
  const int64_t left = grid.left;
  if (grid.columnStride == 1 && width >= kLanes) {
    // A masked store is slow on some processors, so the last vector overlaps the one before.
    for (int64_t at = 0; at + kLanes < width; at += kLanes) store(line + at, load(row + left + at));
    store(line + width - kLanes, load(row + left + width - kLanes));
  } else if (grid.columnStride == 1) {
    storeFirst(line, load(row + left), width);
  } else if (grid.columnStride == 2) {
    for (int64_t column = 0; 2 * column < width + left; column += kLanes) {
      const Vector even = load(row + column);
      const Vector odd = load(row + grid.planeStride + column);
      storeWithin(line, 2 * column - left, width, interleave<0>(even, odd, kEveryLane));
      storeWithin(line, 2 * column + kLanes - left, width, interleave<1>(even, odd, kEveryLane));
    }
  } else {
    for (int64_t phase = 0; phase < grid.columnStride; ++phase, row += grid.planeStride) {
      int64_t column = phase < left ? 1 : 0;
      for (int64_t at = column * grid.columnStride + phase - left; at < width;
           at += grid.columnStride) {
        line[at] = row[column++];
      }
    }
  }
}

}  // namespace

void splitPhases(const float* image, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                 float* planes) {
  if (grid.columnStride == 1) return splitLines<splitLine<1>>(image, grid, firstRow, rows, planes);
  if (grid.columnStride == 2) return splitLines<splitLine<2>>(image, grid, firstRow, rows, planes);
  if (grid.columnStride == 4) return splitLines<splitLine<4>>(image, grid, firstRow, rows, planes);
  splitLines<splitAnyLine>(image, grid, firstRow, rows, planes);
}

// `left` is at least 0, and below the stride.
void mergePhases(const float* planes, const PlaneGrid& grid, int64_t firstRow, int64_t rows,
                 float* image) {
  const PlaneGrid own = grid;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t phase = 0; phase < own.rowStride; ++phase) {
      const int64_t line = (firstRow + row) * own.rowStride + phase - own.top;
      if (line < 0 || line >= own.height) continue;
      mergeLine(planes + phase * own.columnStride * own.planeStride + row * own.pitch, own,
                image + line * own.lineStride);
    }
  }
}

}  // namespace meshwright::cpu::MW_TILES
