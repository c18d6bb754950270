// Each thread takes a stretch of the long sum, and the stretches are added in order.
#include "runtime/cpu/precise_matmul.h"

#include <algorithm>

#include "runtime/cpu/instruction_set.h"

namespace meshwright::cpu {
namespace {

constexpr int64_t kLeastStretch = 2048;
constexpr uint64_t kSumAlignment = 64;

MatrixView viewOf(const program::Matmul::Matrix& matrix) {
  return {.rowStride = matrix.row_stride(), .columnStride = matrix.column_stride()};
}

class PreciseMatmul final : public DeviceOperation {
 public:
  PreciseMatmul(const program::Matmul& matmul, ThreadPool& pool, Scratch& scratch)
      : whole_{.m = matmul.m(),
               .n = matmul.n(),
               .k = matmul.k(),
               .lhs = viewOf(matmul.lhs()),
               .rhs = viewOf(matmul.rhs()),
               .resultStride = matmul.result().row_stride()},
        stretches_(std::clamp<int64_t>(matmul.k() / kLeastStretch, 1, pool.size())),
        sumBytes_(alignUp(matmul.m() * matmul.n() * sizeof(double), kSumAlignment)),
        stretchBytes_(sumBytes_ +
                      alignUp(tileKernels().preciseScratchBytes(whole_), kSumAlignment)),
        pool_(pool),
        scratch_(scratch) {
    scratch.reserve(stretchBytes_ * stretches_);
  }

  absl::Status enqueue(void* const* operands) override {
    pool_.forEach(stretches_, [&](int64_t stretch, int) {
      const int64_t first = whole_.k * stretch / stretches_;
      Product part = whole_;
      part.k = (whole_.k * (stretch + 1) / stretches_) - first;
      part.lhs.data = static_cast<const float*>(operands[0]) + (first * part.lhs.columnStride);
      part.rhs.data = static_cast<const float*>(operands[1]) + (first * part.rhs.rowStride);
      tileKernels().multiplyPrecisely(part, sumsOf(stretch),
                                      scratch_.data + (stretch * stretchBytes_) + sumBytes_);
    });
    for (int64_t row = 0; row < whole_.m; ++row) {
      double* result = static_cast<double*>(operands[2]) + (row * whole_.resultStride);
      std::fill_n(result, whole_.n, 0.0);
      for (int64_t stretch = 0; stretch < stretches_; ++stretch) {
        const double* sums = sumsOf(stretch) + (row * whole_.n);
        for (int64_t column = 0; column < whole_.n; ++column) result[column] += sums[column];
      }
    }
    return absl::OkStatus();
  }

 private:
  double* sumsOf(int64_t stretch) const {
    return reinterpret_cast<double*>(scratch_.data + (stretch * stretchBytes_));
  }

  const Product whole_;
  const int64_t stretches_;
  const size_t sumBytes_;
  const size_t stretchBytes_;
  ThreadPool& pool_;
  Scratch& scratch_;
};

}  // namespace

std::unique_ptr<DeviceOperation> preparePreciseMatmul(const program::Matmul& matmul,
                                                      ThreadPool& pool, Scratch& scratch) {
  return std::make_unique<PreciseMatmul>(matmul, pool, scratch);
}

}  // namespace meshwright::cpu
