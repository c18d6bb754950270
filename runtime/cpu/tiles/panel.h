// Products of float32 matrices that are in the cache, a register file's worth at a time.
#pragma once

#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {

// The sums take 12 of 16 registers, or 24 of 32.
constexpr int kPanelRows = 6;
constexpr int kPanelVectors = kLanes == 16 ? 4 : 2;
constexpr int kPanelColumns = kPanelVectors * kLanes;

// A last panel of one or two rows would wait for its own sums.
constexpr int64_t panelRowsOf(int64_t rowsLeft) {
  return rowsLeft > kPanelRows && rowsLeft <= kPanelRows + 2 ? 4 : lesser(kPanelRows, rowsLeft);
}

// Memory that is needed soon: runs of bytes, a stride apart. A product asks for a cache line of it
// every few steps, so that it arrives while the arithmetic goes on.
struct Lookahead {
  uintptr_t next = 0;
  uintptr_t runEnd = 0;
  uintptr_t end = 0;
  uintptr_t runBytes = 0;
  uintptr_t stride = 0;

  static Lookahead of(const MatrixView& matrix, int64_t rows, int64_t columns);
  bool isDone() const { return next >= end; }
};

struct CachedProduct {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  const float* lhs = nullptr;
  int64_t lhsRowStride = 0;  // One of these two is 1.
  int64_t lhsColumnStride = 0;
  const float* rhs = nullptr;  // Its rows can be read as whole vectors, as packRows leaves them.
  int64_t rhsStride = 0;
  float* result = nullptr;
  int64_t resultStride = 0;
  bool accumulates = false;
};

// For at most kPanelRows by kPanelColumns.
void multiplyPanel(const CachedProduct& product, Lookahead& lookahead);
// For any sizes. It copies nothing.
void multiplyCached(const CachedProduct& product);

}  // namespace meshwright::cpu::MW_TILES
