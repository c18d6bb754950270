// The hand-written products against plain loops, on whole numbers so that every sum is exact.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "runtime/support/half.h"
#include "tests/runtime/support/seeded.h"
#include "tests/runtime/support/tile_kernels.h"

namespace meshwright::cpu {

namespace {

constexpr float kUntouched = -12345;

struct Sizes {
  int64_t m;
  int64_t n;
  int64_t k;
};

// Its lines are padded with NaNs, which must never reach a result.
class Operand {
 public:
  Operand(int64_t rows, int64_t columns, bool isTransposed, Element element, std::mt19937& random)
      : view_{nullptr, element, isTransposed ? 1 : columns + 3, isTransposed ? rows + 3 : 1},
        numbers_((rows + 3) * (columns + 3), std::numeric_limits<float>::quiet_NaN()) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        numbers_[offsetOf(row, column)] = static_cast<float>(random() % 15) - 7;
      }
    }
    for (const float number : numbers_) {
      halves_.push_back(element == Element::kBf16 ? std::bit_cast<uint16_t>(BFloat16(number))
                                                  : std::bit_cast<uint16_t>(Float16(number)));
    }
    view_.data = element == Element::kF32 ? static_cast<void*>(numbers_.data()) : halves_.data();
  }

  const MatrixView& view() const { return view_; }
  float at(int64_t row, int64_t column) const { return numbers_[offsetOf(row, column)]; }

 private:
  int64_t offsetOf(int64_t row, int64_t column) const {
    return row * view_.rowStride + column * view_.columnStride;
  }

  MatrixView view_;
  std::vector<float> numbers_;
  std::vector<uint16_t> halves_;
};

enum class Ending : uint8_t { kWritten, kAccumulated, kEpilogue, kTransient };

void expectProduct(const TileKernels& kernels, Sizes sizes, std::mt19937& random) {
  const auto [m, n, k] = sizes;
  const auto element = static_cast<Element>(random() % 4 % 3);
  const auto ending = static_cast<Ending>(random() % (k <= 512 ? 4 : 3));
  const Operand lhs(m, k, random() % 2 == 0, element, random);
  const Operand rhs(k, n, random() % 2 == 0, element, random);
  const int64_t stride = n + 2;
  std::vector<float> result(m * stride, kUntouched);
  std::vector<std::vector<float>> pieces(m, std::vector<float>(n));
  Product product{m, n, k, lhs.view(), rhs.view(), result.data(), stride};
  product.accumulates = ending == Ending::kAccumulated;
  product.isTransient = ending == Ending::kTransient;
  if (ending >= Ending::kEpilogue) {
    product.context = &pieces;
    product.epilogue = [](void* context, const ResultPiece& piece) {
      EXPECT_EQ(piece.column % kPieceColumns, 0);
      auto& seen = *static_cast<decltype(pieces)*>(context);
      for (int64_t row = 0; row < piece.rows; ++row) {
        for (int64_t column = 0; column < piece.columns; ++column) {
          seen[piece.row + row][piece.column + column] += piece.data[row * piece.stride + column];
        }
      }
    };
  }
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  Line guard{};
  guard.bytes.fill(std::byte{0xFF});
  std::vector<Line> scratch(kernels.productScratchBytes(product) / sizeof(Line) + 1, guard);
  kernels.multiply(product, scratch[0].bytes.data());

  SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k);
  ASSERT_EQ(scratch.back().bytes, guard.bytes);
  for (int64_t row = 0; row < m; ++row) {
    ASSERT_EQ(result[row * stride + n], kUntouched);
    for (int64_t column = 0; column < n; ++column) {
      // Large products are sampled.
      if (m * n * k > 50000 && random() % 61 != 0) continue;
      float sum = 0;
      for (int64_t step = 0; step < k; ++step) sum += lhs.at(row, step) * rhs.at(step, column);
      if (ending >= Ending::kEpilogue) ASSERT_EQ(pieces[row][column], sum);
      ASSERT_EQ(result[row * stride + column],
                product.isTransient ? kUntouched : sum + (product.accumulates ? kUntouched : 0));
    }
  }
}

TEST(Tiles, EveryShapeOfPanelIsRight) {
  std::mt19937 random = seeded(1);
  for (const TileKernels* kernels : runnableKernels()) {
    for (int64_t m = 1; m <= 9; ++m) {
      for (int64_t n = 1; n <= 70; ++n) {
        expectProduct(*kernels, {m, n, 1 + static_cast<int64_t>(random() % 37)}, random);
      }
    }
  }
}

TEST(Tiles, ProductsOfSeveralBlocksAreRight) {
  std::mt19937 random = seeded(2);
  for (const TileKernels* kernels : runnableKernels()) {
    for (int repeat = 0; repeat < 3; ++repeat) {
      for (const Sizes sizes :
           {Sizes{101, 333, 401}, {7, 70, 1203}, {1601, 9, 20}, {13, 2111, 33}}) {
        expectProduct(*kernels, sizes, random);
      }
    }
  }
}

}  // namespace
}  // namespace meshwright::cpu
