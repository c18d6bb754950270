#include "runtime/cpu/epilogue.h"

#include <algorithm>
#include <bit>

namespace meshwright::cpu {

KernelEpilogue::KernelEpilogue(const program::Matmul& matmul, const LoadedKernel& kernel,
                               int threads)
    : function_(kernel.function),
      rowLength_(matmul.n()),
      itemColumns_(matmul.epilogue().columns()),
      itemsPerRow_(kernel.workItems / matmul.m()),
      position_(matmul.epilogue().position()),
      operands_(threads, std::vector<void*>(matmul.epilogue().launch().operands_size())) {
  constexpr uint64_t kLeastStreamBytes = 256 << 10;
  const auto& operands = matmul.epilogue().launch().operands();
  const uint64_t bytes = matmul.m() * matmul.n() * sizeof(float);
  for (int index = 0; bytes >= kLeastStreamBytes && index < operands.size(); ++index) {
    const auto isThere = [&](const program::Operand& other) {
      return other.slot() == operands[index].slot() && other.offset() == operands[index].offset();
    };
    // What is written in place is read too.
    const bool isRepeated = std::any_of(operands.begin(), operands.begin() + index, isThere);
    if (index != position_ && operands[index].bytes() == bytes && !isRepeated) {
      streams_.push_back(index);
    }
  }
}

void KernelEpilogue::prefetch(int64_t row, int64_t column, int64_t count, int thread) const {
  constexpr int64_t kLine = 64 / sizeof(float);
  for (const int index : streams_) {
    const float* first =
        static_cast<const float*>(operands_[thread][index]) + (row * rowLength_) + column;
    for (int64_t done = 0; done < count; done += kLine) {
      __builtin_prefetch(first + done, 0, /*locality=*/2);
    }
  }
}

void KernelEpilogue::bind(void* const* operands) {
  for (std::vector<void*>& own : operands_) std::copy_n(operands, own.size(), own.begin());
}

void KernelEpilogue::finish(const ResultPiece& piece, int thread) {
  std::vector<void*>& operands = operands_[thread];
  const int64_t first = piece.column / itemColumns_;
  const int64_t end = (piece.column + piece.columns - 1) / itemColumns_ + 1;
  for (int64_t row = 0; row < piece.rows; ++row) {
    // The kernel indexes the whole result, wherever this row of it lies.
    const int64_t whole = piece.row + row;
    const auto address = std::bit_cast<uintptr_t>(piece.data + (row * piece.stride));
    operands[position_] =
        std::bit_cast<void*>(address - ((whole * rowLength_ + piece.column) * sizeof(float)));
    function_(operands.data(), (whole * itemsPerRow_) + first, (whole * itemsPerRow_) + end);
  }
}

}  // namespace meshwright::cpu
