#include "runtime/cpu/tiles/panel.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr int kCacheLine = 64;
constexpr int kStepsPerRound = 4;
// Enough for a product of 32 rows to fetch its next right operand.
constexpr int kLinesPerRound = kPanelVectors - 1;

[[gnu::always_inline]] inline void fetchLine(Lookahead& lookahead) {
  if (lookahead.isDone()) return;
  __builtin_prefetch(bitsAs<const void*>(lookahead.next), 0, /*locality=*/2);
  lookahead.next += kCacheLine;
  const bool hasRunEnded = lookahead.next >= lookahead.runEnd;
  lookahead.runEnd += hasRunEnded ? lookahead.stride : 0;
  lookahead.next = hasRunEnded ? lookahead.runEnd - lookahead.runBytes : lookahead.next;
}

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void write(const CachedProduct& product,
                                         const Vector (&sums)[kRows][kVectors]) {
  const int64_t lastLanes = product.n - (kVectors - 1) * kLanes;
  const bool accumulates = product.accumulates;
  const int64_t stride = product.resultStride;
  float* result = product.result;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row, result += stride) {
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) {
      float* place = result + vector * kLanes;
      const Vector sum = sums[row][vector];
      if (vector < kVectors - 1 || lastLanes == kLanes) {
        store(place, accumulates ? load(place) + sum : sum);
      } else {
        storeFirst(place, accumulates ? loadFirst(place, lastLanes) + sum : sum, lastLanes);
      }
    }
  }
}

template <int kRows, int kVectors, bool kIsLhsRowMajor>
void panelKernel(const CachedProduct& product, Lookahead& lookahead) {
  const int64_t rowStride = kIsLhsRowMajor ? product.lhsRowStride : 1;
  const int64_t columnStride = kIsLhsRowMajor ? 1 : product.lhsColumnStride;
  const int64_t rhsStride = product.rhsStride;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const float* result = product.result + row * product.resultStride;
    for (int column = 0; column < kVectors * kLanes; column += kCacheLine / sizeof(float)) {
      __builtin_prefetch(result + column, 1);
    }
    __builtin_prefetch(result + kVectors * kLanes - 1, 1);
  }

  Vector sums[kRows][kVectors] = {};
  const float* lhs = product.lhs;
  // With a second pointer, each row has an addressing mode.
  constexpr int kLowerRow = kIsLhsRowMajor && kRows > 3 ? 3 : kRows;
  const float* lower = kLowerRow < kRows ? lhs + kLowerRow * rowStride : lhs;
  const float* rhs = product.rhs;
  const auto step = [&]() __attribute__((always_inline)) {
    Vector right[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) right[vector] = load(rhs + vector * kLanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vector left =
          splat(row < kLowerRow ? lhs[row * rowStride] : lower[(row - kLowerRow) * rowStride]);
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] += left * right[vector];
    }
    lhs += columnStride;
    lower += columnStride;
    rhs += rhsStride;
    // Loading a later step's numbers early would spill the sums.
    asm volatile("" : "+r"(rhs) : : "memory");
  };
  const auto round = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int count = 0; count < kStepsPerRound; ++count) step();
    asm("" : "+r"(lhs));
    if constexpr (kLowerRow < kRows) asm("" : "+r"(lower));
  };

  int64_t left = product.k;
  if (!lookahead.isDone()) {
    Lookahead ahead = lookahead;
    for (; left >= kStepsPerRound && !ahead.isDone(); left -= kStepsPerRound) {
      for (int line = 0; line < kLinesPerRound; ++line) fetchLine(ahead);
      round();
    }
    lookahead = ahead;
  }
  for (; left >= kStepsPerRound; left -= kStepsPerRound) round();
  for (; left > 0; --left) step();
  write(product, sums);
}

using PanelKernel = void (*)(const CachedProduct&, Lookahead&);

template <bool kIsLhsRowMajor, int... kShape>
PanelKernel kernelFor(int64_t rows, int64_t vectors, std::integer_sequence<int, kShape...>) {
  static constexpr PanelKernel kKernels[] = {
      panelKernel<kShape / kPanelVectors + 1, kShape % kPanelVectors + 1, kIsLhsRowMajor>...};
  return kKernels[(rows - 1) * kPanelVectors + vectors - 1];
}

}  // namespace

Lookahead Lookahead::of(const MatrixView& matrix, int64_t rows, int64_t columns) {
  if (rows <= 0 || columns <= 0) return {};
  const bool isRowMajor = matrix.columnStride == 1;
  const int64_t width = bytesPer(matrix.element);
  int64_t runs = isRowMajor ? rows : columns;
  int64_t bytes = (isRowMajor ? columns : rows) * width;
  const int64_t stride = (isRowMajor ? matrix.rowStride : matrix.columnStride) * width;
  if (stride < bytes + kCacheLine) {
    bytes += (runs - 1) * stride;
    runs = 1;
  }
  const auto start = bitsAs<uintptr_t>(matrix.data);
  // A run that starts within a line may end in one more.
  if ((start | stride) % kCacheLine != 0) bytes += kCacheLine - 1;
  const auto runBytes = static_cast<uintptr_t>(bytes);
  return {.next = start,
          .runEnd = start + runBytes,
          .end = start + (runs - 1) * stride + runBytes,
          .runBytes = runBytes,
          .stride = static_cast<uintptr_t>(greater(stride, bytes))};
}

void multiplyPanel(const CachedProduct& product, Lookahead& lookahead) {
  constexpr auto kShapes = std::make_integer_sequence<int, kPanelRows * kPanelVectors>();
  const int64_t vectors = divideUp(product.n, kLanes);
  const PanelKernel kernel = product.lhsColumnStride == 1
                                 ? kernelFor<true>(product.m, vectors, kShapes)
                                 : kernelFor<false>(product.m, vectors, kShapes);
  kernel(product, lookahead);
}

void multiplyCached(const CachedProduct& product) {
  Lookahead nothing;
  CachedProduct panel = product;
  for (int64_t row = 0; row < product.m; row += panel.m) {
    panel.m = panelRowsOf(product.m - row);
    panel.lhs = product.lhs + row * product.lhsRowStride;
    for (int64_t column = 0; column < product.n; column += kPanelColumns) {
      panel.n = lesser(kPanelColumns, product.n - column);
      panel.rhs = product.rhs + column;
      panel.result = product.result + row * product.resultStride + column;
      multiplyPanel(panel, nothing);
    }
  }
}

}  // namespace meshwright::cpu::MW_TILES
