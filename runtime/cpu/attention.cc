#include "runtime/cpu/attention.h"

#include <algorithm>

#include "runtime/cpu/instruction_set.h"
#include "runtime/program/attention.h"
#include "runtime/program/data_type.h"

namespace meshwright::cpu {
namespace {

using program::Attention;

constexpr int64_t kItemsPerThread = 4;

// Sums over the queries stay within one thread, so gradients are shared out by heads alone.
class AttentionOperation final : public DeviceOperation {
 public:
  AttentionOperation(const Attention& attention, ThreadPool& pool, Scratch& scratch,
                     const TileKernels& kernels)
      : attention_(attention),
        pool_(pool),
        scratch_(scratch),
        kernels_(kernels),
        sizes_{.queries = attention.queries(),
               .keys = attention.keys(),
               .features = attention.features(),
               .valueFeatures = attention.value_features(),
               .scale = static_cast<float>(attention.scale()),
               .causal = attention.causal(),
               .zeroNans = attention.zero_nans(),
               .isBackward = isBackward(attention)},
        threadBytes_(kernels.attentionScratchBytes(sizes_)) {
    for (const int64_t size : attention.batch()) heads_ *= size;
    if (!sizes_.isBackward && pool.size() > 1) {
      sizes_.parts = std::clamp<int64_t>(kItemsPerThread * pool.size() / heads_, 1,
                                         std::max<int64_t>(attention.queries() / 128, 1));
    }
    scratch.reserve(threadBytes_ * pool.size());
  }

  absl::Status enqueue(void* const* operands) override {
    const int64_t items = heads_ * sizes_.parts;
    const int64_t ranges = pool_.size() == 1 ? 1 : std::min(items, kItemsPerThread * pool_.size());
    pool_.forEach(ranges, [&](int64_t range, int thread) {
      const int64_t end = items / ranges * (range + 1) + std::min(range + 1, items % ranges);
      int64_t item = items / ranges * range + std::min(range, items % ranges);
      for (AttentionHead next = itemAt(item, operands); item < end;) {
        AttentionHead head = next;
        if (++item < end) head.next = &(next = itemAt(item, operands));
        kernels_.attend(head, scratch_.data + (thread * threadBytes_));
      }
    });
    return absl::OkStatus();
  }

 private:
  AttentionHead itemAt(int64_t item, void* const* operands) const {
    AttentionHead head = sizes_;
    head.part = item % head.parts;
    const std::array<MatrixView*, Attention::STATISTICS> views{
        &head.query,       &head.key,          &head.value,          &head.mask,
        &head.kept,        &head.output,       &head.outputGradient, &head.queryGradient,
        &head.keyGradient, &head.valueGradient};
    for (const Attention::Matrix& matrix : attention_.matrices()) {
      int64_t offset = 0;
      int64_t left = item / head.parts;
      for (int dim = attention_.batch_size() - 1; dim >= 0; left /= attention_.batch(dim--)) {
        offset += left % attention_.batch(dim) * matrix.batch_strides(dim);
      }
      *views[matrix.role()] = {
          static_cast<std::byte*>(*operands++) + (offset * byteWidth(matrix.type())),
          matrix.role() == Attention::KEPT ? Element::kF32 : elementOf(matrix.type()),
          matrix.row_stride(), matrix.column_stride()};
    }
    return head;
  }

  const Attention attention_;
  ThreadPool& pool_;
  const Scratch& scratch_;
  const TileKernels& kernels_;
  AttentionHead sizes_;  // Without matrices.
  const size_t threadBytes_;
  int64_t heads_ = 1;
};

}  // namespace

std::unique_ptr<DeviceOperation> prepareAttention(const Attention& attention, ThreadPool& pool,
                                                  Scratch& scratch, const TileKernels& kernels) {
  return std::make_unique<AttentionOperation>(attention, pool, scratch, kernels);
}

}  // namespace meshwright::cpu
