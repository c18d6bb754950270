#include "runtime/cpu/cpu_device.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/arena.h"
#include "runtime/cpu/attention.h"
#include "runtime/cpu/convolution.h"
#include "runtime/cpu/features.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/cpu/kernel_library.h"
#include "runtime/cpu/matmul.h"
#include "runtime/program/instruction.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

// Deals `items` that each touch about `itemCost` elements into ranges for a pool.
class WorkRanges {
 public:
  WorkRanges(int64_t items, int64_t itemCost, const ThreadPool& pool) : items_(items) {
    // A range is worth waking a thread for, and a thread that is held up leaves some to the others.
    constexpr int64_t kLeastRangeCost = 1 << 14;
    constexpr int64_t kMostRangesPerThread = 4;
    const int64_t leastItems = (kLeastRangeCost - 1) / std::max<int64_t>(itemCost, 1) + 1;
    const int64_t most = pool.size() == 1 ? 1 : pool.size() * kMostRangesPerThread;
    count_ = items == 0 ? 0 : std::clamp<int64_t>(items / leastItems, 1, most);
    if (count_ > pool.size()) count_ -= count_ % pool.size();
  }

  template <typename Work>
  void run(ThreadPool& pool, Work work) const {
    if (count_ == 1) return work(0, items_);
    pool.forEach(count_, [&](int64_t range, int) { work(begin(range), begin(range + 1)); });
  }

 private:
  int64_t begin(int64_t range) const {
    return range * (items_ / count_) + std::min(range, items_ % count_);
  }

  int64_t items_;
  int64_t count_;
};

class LaunchOperation final : public DeviceOperation {
 public:
  LaunchOperation(const LoadedKernel& kernel, ThreadPool& pool)
      : function_(kernel.function), ranges_(kernel.workItems, kernel.itemCost, pool), pool_(pool) {}

  absl::Status enqueue(void* const* operands) override {
    ranges_.run(pool_, [&](int64_t begin, int64_t end) { function_(operands, begin, end); });
    return absl::OkStatus();
  }

 private:
  const decltype(LoadedKernel::function) function_;
  const WorkRanges ranges_;
  ThreadPool& pool_;
};

class CopyOperation final : public DeviceOperation {
 public:
  explicit CopyOperation(size_t bytes) : bytes_(bytes) {}

  absl::Status enqueue(void* const* operands) override {
    std::memmove(operands[1], operands[0], bytes_);
    return absl::OkStatus();
  }

 private:
  const size_t bytes_;
};

// Does its work as it is queued, so every fence has been reached.
class CpuDevice final : public Device {
 public:
  CpuDevice(std::shared_ptr<const KernelLibrary> kernels, std::unique_ptr<ThreadPool> pool,
            std::optional<GemmMethod> gemmMethod)
      : kernels_(std::move(kernels)), pool_(std::move(pool)), gemmMethod_(gemmMethod) {}

  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Instruction& instruction) override {
    switch (instruction.kind_case()) {
      case program::Instruction::kLaunch:
        return std::make_unique<LaunchOperation>(kernels_->kernel(instruction.launch().kernel()),
                                                 *pool_);
      case program::Instruction::kMatmul:
        if (needsCuda(instruction.matmul())) {
          return absl::UnimplementedError("the CPU's matmul has no bias, activation or fallback");
        }
        return prepareMatmul(instruction.matmul(), *pool_, scratch_, gemmMethod_, kernels_.get());
      case program::Instruction::kConvolution:
        return prepareConvolution(instruction.convolution(), *pool_, scratch_, gemmMethod_);
      case program::Instruction::kAttention:
        return prepareAttention(instruction.attention(), *pool_, scratch_, tileKernels());
      case program::Instruction::kCopy:
        return std::make_unique<CopyOperation>(instruction.copy().source().bytes());
      default:
        return absl::UnimplementedError(
            absl::StrCat("the CPU has no instruction of kind ", instruction.kind_case()));
    }
  }

  absl::StatusOr<DeviceAddress> allocateArena(uint64_t bytes) override {
    constexpr uint64_t kScratchAlignment = 4096;
    const uint64_t scratchOffset = bytes + -bytes % kScratchAlignment;
    MW_ASSIGN_OR_RETURN(arena_, Arena::allocate(scratchOffset + scratch_.bytes));
    scratch_.data = arena_->data() + scratchOffset;
    return arena_->data();
  }

  absl::Status upload(DeviceAddress destination, size_t bytes,
                      absl::FunctionRef<void(std::span<std::byte>)> fill) override {
    fill({destination, bytes});
    return absl::OkStatus();
  }

  absl::Status download(DeviceAddress source, std::span<std::byte> destination) override {
    std::copy_n(source, destination.size(), destination.data());
    return absl::OkStatus();
  }

  bool readsHostMemory() const override { return true; }
  absl::StatusOr<Fence> enqueueFence() override { return Fence(); }
  absl::Status await(Fence, absl::FunctionRef<absl::Status()>) override { return absl::OkStatus(); }

 private:
  const std::shared_ptr<const KernelLibrary> kernels_;
  const std::unique_ptr<ThreadPool> pool_;
  const std::optional<GemmMethod> gemmMethod_;
  Scratch scratch_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Device>>> createDevices(const program::Program& program,
                                                                   std::span<const int> ranks,
                                                                   const DeviceOptions& options) {
  MW_RETURN_IF_ERROR(checkHostSupports(program.target()));
  MW_ASSIGN_OR_RETURN(const auto kernels, KernelLibrary::load(program));
  std::vector<std::unique_ptr<Device>> devices;
  while (devices.size() < ranks.size()) {
    MW_ASSIGN_OR_RETURN(auto pool, ThreadPool::create(options.threadsPerRank, options.spin));
    devices.push_back(std::make_unique<CpuDevice>(kernels, std::move(pool), options.gemmMethod));
  }
  return devices;
}

}  // namespace meshwright::cpu
