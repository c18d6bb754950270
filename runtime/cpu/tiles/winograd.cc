// The transforms of F(2 x 2, 3 x 3), with tiles or windows of weights across the lanes. Each is one
// map along the rows and then along the columns. Their only factors are 1, -1 and 1/2, so they
// round about as little as the sums that they save.
#include "runtime/cpu/tiles/convolution.h"
#include "runtime/cpu/tiles/packing.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr int kTaps = 9;

template <int kSize>
struct Line {
  Vector at[kSize];
};

Line<4> imageToLine(const Line<4>& x) {
  return {x.at[0] - x.at[2], x.at[1] + x.at[2], x.at[2] - x.at[1], x.at[1] - x.at[3]};
}

Line<2> lineToResult(const Line<4>& p) {
  return {p.at[0] + p.at[1] + p.at[2], p.at[1] - p.at[2] - p.at[3]};
}

Line<4> weightsToLine(const Line<3>& w) {
  const Vector ends = w.at[0] + w.at[2];
  return {w.at[0], (ends + w.at[1]) * 0.5F, (ends - w.at[1]) * 0.5F, w.at[2]};
}

// `read` and `write` take a row and a column.
template <int kFrom, int kTo>
[[gnu::always_inline]] inline void transform(Line<kTo> (*map)(const Line<kFrom>&), auto read,
                                             auto write) {
  Line<kTo> rows[kFrom];
#pragma GCC unroll 4
  for (int row = 0; row < kFrom; ++row) {
    Line<kFrom> line;
#pragma GCC unroll 4
    for (int column = 0; column < kFrom; ++column) line.at[column] = read(row, column);
    rows[row] = map(line);
  }
#pragma GCC unroll 4
  for (int column = 0; column < kTo; ++column) {
    Line<kFrom> line;
#pragma GCC unroll 4
    for (int row = 0; row < kFrom; ++row) line.at[row] = rows[row].at[column];
    const Line<kTo> mapped = map(line);
#pragma GCC unroll 4
    for (int row = 0; row < kTo; ++row) write(row, column, mapped.at[row]);
  }
}

// For a square of vectors with `side` in a row, which lie `stride` apart.
auto reader(const float* first, int64_t stride, int side) {
  return [=](int row, int column) { return load(first + (row * side + column) * stride); };
}

auto writer(float* first, int64_t stride, int side) {
  return [=](int row, int column, Vector value) {
    store(first + (row * side + column) * stride, value);
  };
}

}  // namespace

void imageToPoints(const float* planes, int64_t planeStride, int64_t rows, int64_t columns,
                   float* points, int64_t pointStride) {
  const int64_t pitch = columns + 1;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const float* corner = planes + row * pitch + column;
      const auto read = [&](int down, int across) {
        return load(corner + (down % 2 * 2 + across % 2) * planeStride + down / 2 * pitch +
                    across / 2);
      };
      transform(imageToLine, read, writer(points + row * columns + column, pointStride, 4));
    }
  }
}

void pointsToResult(const float* points, int64_t pointStride, int64_t tiles, float* planes,
                    int64_t planeStride) {
  for (int64_t tile = 0; tile < tiles; tile += kLanes) {
    transform(lineToResult, reader(points + tile, pointStride, 4),
              writer(planes + tile, planeStride, 2));
  }
}

void weightsToPoints(const float* weights, int64_t count, bool reverses, float* points,
                     int64_t pointStride) {
  constexpr int64_t kBlock = 128;
  // Whole squares are transposed fastest. The rows past the taps hold the next window's.
  constexpr int64_t kRows = roundUp(kTaps, kLanes);
  alignas(64) float taps[kRows * kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t windows = lesser(kBlock, count - first);
    const int64_t whole = first + windows < count ? windows : (windows - 1) / kLanes * kLanes;
    const MatrixView source{weights + first * kTaps, Element::kF32, 1, kTaps};
    if (whole > 0) packRows(source, kRows, whole, taps, kBlock);
    if (whole < windows) {
      packRows(from(source, 0, whole), kTaps, windows - whole, taps + whole, kBlock);
    }
    for (int64_t window = 0; window < windows; window += kLanes) {
      const float* start = taps + window + (reverses ? (kTaps - 1) * kBlock : 0);
      transform(weightsToLine, reader(start, reverses ? -kBlock : kBlock, 3),
                writer(points + first + window, pointStride, 4));
    }
  }
}

}  // namespace meshwright::cpu::MW_TILES
