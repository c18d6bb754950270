#include "runtime/cpu/tiles/packing.h"

namespace meshwright::cpu::MW_TILES {
namespace {

// Which lane of two vectors goes to `lane` when they exchange blocks of `size` lanes.
constexpr int exchangedLane(int lane, int size, bool isSecond) {
  const bool isInOddBlock = (lane & size) != 0;
  if (isSecond) return isInOddBlock ? kLanes + lane : lane + size;
  return isInOddBlock ? kLanes + lane - size : lane;
}

template <int kSize, int... kLane>
[[gnu::always_inline]] inline void transposeBlocks(Vector (&square)[kLanes],
                                                   std::integer_sequence<int, kLane...> lanes) {
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    if ((row & kSize) != 0) continue;
    const Vector first = square[row];
    const Vector second = square[row | kSize];
    square[row] = __builtin_shufflevector(first, second, exchangedLane(kLane, kSize, false)...);
    square[row | kSize] =
        __builtin_shufflevector(first, second, exchangedLane(kLane, kSize, true)...);
  }
  if constexpr (kSize > 1) transposeBlocks<kSize / 2>(square, lanes);
}

[[gnu::always_inline]] inline void transpose(Vector (&square)[kLanes]) {
  transposeBlocks<kLanes / 2>(square, std::make_integer_sequence<int, kLanes>());
}

template <typename Number>
void copyRows(const Number* source, int64_t sourceStride, int64_t rows, int64_t columns,
              float* destination, int64_t stride) {
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row, source += sourceStride, destination += stride) {
    int64_t column = 0;
    for (; column < whole; column += kLanes) {
      Vector value = load(source + column);
      // Keeps the compiler from calling memcpy, which is slow to start, for each short row.
      asm("" : "+r"(column));
      store(destination + column, value);
    }
    if (whole < columns) store(destination + whole, loadFirst(source + whole, columns - whole));
  }
}

// At most kLanes columns, each of which is consecutive in the source.
template <typename Number>
void copyColumns(const Number* source, int64_t sourceStride, int64_t rows, int64_t columns,
                 float* destination, int64_t stride) {
  int64_t row = 0;
  for (; columns == kLanes && row + kLanes <= rows; row += kLanes) {
    Vector square[kLanes];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      square[lane] = load(source + lane * sourceStride + row);
    transpose(square);
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane)
      store(destination + (row + lane) * stride, square[lane]);
  }
  for (; row < rows; row += kLanes) {
    const int64_t count = lesser(kLanes, rows - row);
    Vector square[kLanes] = {};
    for (int lane = 0; lane < columns; ++lane) {
      const Number* column = source + lane * sourceStride + row;
      square[lane] = count == kLanes ? load(column) : loadFirst(column, count);
    }
    transpose(square);
    for (int lane = 0; lane < count; ++lane)
      store(destination + (row + lane) * stride, square[lane]);
  }
}

}  // namespace

void packRows(const MatrixView& source, int64_t rows, int64_t columns, float* destination,
              int64_t stride) {
  withNumbers(source, [&](const auto* numbers) {
    if (source.columnStride == 1) {
      return copyRows(numbers, source.rowStride, rows, columns, destination, stride);
    }
    for (int64_t column = 0; column < columns; column += kLanes) {
      copyColumns(numbers + column * source.columnStride, source.columnStride, rows,
                  lesser(kLanes, columns - column), destination + column, stride);
    }
  });
}

}  // namespace meshwright::cpu::MW_TILES
