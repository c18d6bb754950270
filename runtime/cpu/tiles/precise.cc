// Meant for few rows and columns and a long sum, so vectors run along the sum.
#include "runtime/cpu/tiles/precise.h"

#include "runtime/cpu/tiles/vector.h"

namespace meshwright::cpu::MW_TILES {
namespace {

constexpr int kWideLanes = kLanes / 2;
using Wide = double __attribute__((vector_size(8 * kWideLanes)));
using Narrow = float __attribute__((vector_size(4 * kWideLanes)));

// The sums of a block, with a vector of each of its lines, fill 16 registers.
constexpr int kRows = 4;
constexpr int kColumns = 3;
constexpr int64_t kDepth = 512;
// In vectors. The gap keeps lines out of each other's cache sets.
constexpr int64_t kLineStride = (kDepth + 8) / kWideLanes;

int64_t paddedLines(int64_t lines) { return roundUp(lines, int64_t{kRows} * kColumns); }

// `depth` columns of each row, from `first` on, and zeros up to a whole vector.
void widen(const MatrixView& matrix, int64_t rows, int64_t first, int64_t depth, Wide* lines) {
  for (int64_t row = 0; row < rows; ++row, lines += kLineStride) {
    const auto* source = static_cast<const float*>(from(matrix, row, first).data);
    int64_t done = 0;
    for (; matrix.columnStride == 1 && done + kWideLanes <= depth; done += kWideLanes) {
      Narrow numbers;
      std::memcpy(&numbers, source + done, sizeof(numbers));
      lines[done / kWideLanes] = __builtin_convertvector(numbers, Wide);
    }
    for (; done < roundUp(depth, kWideLanes); ++done) {
      lines[done / kWideLanes][done % kWideLanes] =
          done < depth ? source[done * matrix.columnStride] : 0;
    }
  }
}

void addBlock(const Wide* lhs, const Wide* rhs, int64_t vectors, int64_t rows, int64_t columns,
              double* sums, int64_t stride) {
  Wide block[kRows][kColumns] = {};
  for (int64_t at = 0; at < vectors; ++at) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int column = 0; column < kColumns; ++column) {
        block[row][column] += lhs[row * kLineStride + at] * rhs[column * kLineStride + at];
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; ++column) {
      double total = 0;
      for (int lane = 0; lane < kWideLanes; ++lane) total += block[row][column][lane];
      if (row < rows && column < columns) sums[row * stride + column] += total;
    }
  }
}

}  // namespace

size_t preciseScratchBytes(const Product& product) {
  return (paddedLines(product.m) + paddedLines(product.n)) * kLineStride * sizeof(Wide);
}

void multiplyPrecisely(const Product& product, double* sums, std::byte* scratch) {
  const int64_t m = product.m;
  const int64_t n = product.n;
  const MatrixView columns = transposed(product.rhs);
  const bool isSymmetric = m == n && columns.data == product.lhs.data &&
                           columns.rowStride == product.lhs.rowStride &&
                           columns.columnStride == product.lhs.columnStride;
  std::memset(scratch, 0, preciseScratchBytes(product));
  std::memset(sums, 0, m * n * sizeof(double));
  auto* lhs = reinterpret_cast<Wide*>(scratch);
  Wide* rhs = isSymmetric ? lhs : lhs + paddedLines(m) * kLineStride;
  for (int64_t first = 0; first < product.k; first += kDepth) {
    const int64_t depth = lesser(kDepth, product.k - first);
    widen(product.lhs, m, first, depth, lhs);
    if (!isSymmetric) widen(columns, n, first, depth, rhs);
    for (int64_t row = 0; row < m; row += kRows) {
      const int64_t end = isSymmetric ? lesser(n, row + kRows) : n;
      for (int64_t column = 0; column < end; column += kColumns) {
        addBlock(lhs + row * kLineStride, rhs + column * kLineStride, divideUp(depth, kWideLanes),
                 m - row, n - column, sums + row * n + column, n);
      }
    }
  }
  for (int64_t row = 0; isSymmetric && row < m; ++row) {
    for (int64_t column = row + 1; column < n; ++column) {
      sums[row * n + column] = sums[column * n + row];
    }
  }
}

}  // namespace meshwright::cpu::MW_TILES
