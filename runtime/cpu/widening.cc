#include "runtime/cpu/widening.h"

#include <algorithm>
#include <array>
#include <numeric>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "runtime/cpu/convolution.h"
#include "runtime/cpu/onednn.h"
#include "runtime/program/instruction.h"
#include "runtime/support/half.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

constexpr int64_t kMostSliceElements = 1 << 20;
constexpr int64_t kLeastSharedElements = 1 << 15;

template <typename Half>
void widenEach(const uint16_t* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(std::bit_cast<Half>(from[i]));
}

#if defined(__x86_64__)
// Without these instructions, the compiler calls a function for each element.
__attribute__((target("avx,f16c"))) void widenByF16c(const uint16_t* from, int64_t count,
                                                     float* to) {
  constexpr int64_t kLanes = 8;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
  for (; i < count; ++i) to[i] = _cvtsh_ss(from[i]);
}
#endif

void widen(program::DataType type, const uint16_t* from, int64_t count, float* to) {
  if (type == program::BF16) return widenEach<BFloat16>(from, count, to);
#if defined(__x86_64__)
  if (__builtin_cpu_supports("f16c")) return widenByF16c(from, count, to);
#endif
  widenEach<Float16>(from, count, to);
}

void widenInShares(program::DataType type, const uint16_t* from, int64_t count, float* to,
                   ThreadPool& pool) {
  if (count < kLeastSharedElements) return widen(type, from, count, to);
  pool.forEach(pool.size(), [&](int64_t share, int) {
    const int64_t first = share * count / pool.size();
    widen(type, from + first, ((share + 1) * count / pool.size()) - first, to + first);
  });
}

class WidenedConvolution final : public DeviceOperation {
 public:
  WidenedConvolution(const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch)
      : type_(convolution.type()),
        written_(writtenBy(convolution)),
        shapes_(shapesOf(convolution)),
        pool_(pool),
        scratch_(scratch) {}

  absl::Status initialize(program::Convolution wide) {
    const int64_t room = std::max<int64_t>(
        pool_.size(), std::max(kMostSliceElements, elementsOf(kW)) / (lengthOf(0) + lengthOf(2)));
    int64_t samples = std::min(wide.batch(), room);
    while (wide.batch() % samples != 0) --samples;
    slices_ = wide.batch() / samples;
    wide.set_batch(samples);
    wide.set_type(program::F32);
    shapes_ = shapesOf(wide);
    MW_ASSIGN_OR_RETURN(wide_, prepareConvolution(wide, pool_, widesScratch_));
    uint64_t bytes = widesScratch_.bytes;
    for (size_t index = 0; index < shapes_.size(); ++index) {
      if (index == written_ && (index != kW || slices_ == 1)) continue;
      offsets_[index] = alignUp(bytes, 256);
      bytes = offsets_[index] + (elementsOf(index) * sizeof(float));
    }
    scratch_.reserve(bytes);
    return absl::OkStatus();
  }

  absl::Status enqueue(void* const* operands) override {
    widesScratch_.data = scratch_.data;
    for (int64_t slice = 0; slice < slices_; ++slice) {
      const bool isAddend = written_ == kW && slice > 0;
      std::array<void*, 3> tensors{};
      for (size_t index = 0; index < tensors.size(); ++index) {
        const int64_t first = index == kW ? 0 : slice * elementsOf(index);
        tensors[index] = index == written_ && !isAddend
                             ? static_cast<void*>(static_cast<float*>(operands[index]) + first)
                             : scratch_.data + offsets_[index];
        if (index == written_ || (index == kW && slice > 0)) continue;
        widenInShares(type_, static_cast<const uint16_t*>(operands[index]) + first,
                      elementsOf(index), static_cast<float*>(tensors[index]), pool_);
      }
      MW_RETURN_IF_ERROR(wide_->enqueue(tensors.data()));
      if (!isAddend) continue;
      const auto* addend = static_cast<const float*>(tensors[kW]);
      auto* total = static_cast<float*>(operands[kW]);
      std::transform(addend, addend + elementsOf(kW), total, total, std::plus());
    }
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kW = 1;  // As in operandsOf().

  int64_t elementsOf(size_t index) const { return shapes_[index][0] * lengthOf(index); }

  // The elements at one index of the first dimension.
  int64_t lengthOf(size_t index) const {
    const std::vector<int64_t>& shape = shapes_[index];
    return std::reduce(shape.begin() + 1, shape.end(), int64_t{1}, std::multiplies());
  }

  const program::DataType type_;
  const size_t written_;
  std::array<std::vector<int64_t>, 3> shapes_;  // Of one slice of the batch.
  int64_t slices_ = 1;
  ThreadPool& pool_;
  Scratch& scratch_;  // It holds the float32 convolution's, and then the copies.
  Scratch widesScratch_;
  std::array<uint64_t, 3> offsets_{};
  std::unique_ptr<DeviceOperation> wide_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareWidenedConvolution(
    const program::Convolution& convolution, ThreadPool& pool, Scratch& scratch) {
  auto operation = std::make_unique<WidenedConvolution>(convolution, pool, scratch);
  MW_RETURN_IF_ERROR(operation->initialize(convolution));
  return operation;
}

}  // namespace meshwright::cpu
