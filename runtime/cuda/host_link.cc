#include "runtime/cuda/host_link.h"

#include <algorithm>
#include <cstring>

#include "runtime/cuda/polling.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLeastBlockBytes = size_t{1} << 20;
// Loading a model has no fences of its own, and must not pin as much memory as the model has.
constexpr size_t kMostBytesPerFence = size_t{1} << 30;

}  // namespace

absl::Status HostLink::upload(DeviceAddress destination, size_t bytes,
                              absl::FunctionRef<void(std::span<std::byte>)> fill) {
  if (bytes == 0) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(std::byte * staged, stage(bytes));
  fill({staged, bytes});
  return MW_DRIVER_CALL(cuMemcpyHtoDAsync, devicePointer(destination), staged, bytes, stream_);
}

absl::Status HostLink::download(DeviceAddress source, std::span<std::byte> destination) {
  if (destination.empty()) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(std::byte * staged, stage(destination.size()));
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemcpyDtoHAsync, staged, devicePointer(source),
                                    destination.size(), stream_));
  open().downloads.push_back({staged, destination});
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> HostLink::stage(size_t bytes) {
  bytes += -bytes % kAlignment;
  if (bytesSinceFence_ > kMostBytesPerFence) {
    MW_ASSIGN_OR_RETURN(const Device::Fence fence, enqueueFence());
    // If a transfer is stuck, the communicator's watchdog ends it.
    MW_RETURN_IF_ERROR(await(fence, [] { return absl::OkStatus(); }));
    idleBlocks_.clear();
  }
  bytesSinceFence_ += bytes;
  std::vector<Block>& blocks = open().blocks;
  auto block = std::ranges::find_if(
      blocks, [&](const Block& each) { return each.bytes - each.used >= bytes; });
  if (block == blocks.end()) {
    MW_ASSIGN_OR_RETURN(Block taken, takeBlock(bytes));
    block = blocks.insert(blocks.end(), std::move(taken));
  }
  return block->memory.get() + std::exchange(block->used, block->used + bytes);
}

absl::StatusOr<HostLink::Block> HostLink::takeBlock(size_t bytes) {
  std::ranges::sort(idleBlocks_, {}, &Block::bytes);
  const auto fit = std::ranges::lower_bound(idleBlocks_, bytes, {}, &Block::bytes);
  if (fit != idleBlocks_.end()) {
    Block block = std::move(*fit);
    idleBlocks_.erase(fit);
    return block;
  }
  Block block{.bytes = std::max(bytes, kLeastBlockBytes)};
  MW_ASSIGN_OR_RETURN(block.memory, gpu_.allocatePinned(block.bytes));
  return block;
}

absl::StatusOr<Device::Fence> HostLink::enqueueFence() {
  if (open().end == nullptr) {
    MW_ASSIGN_OR_RETURN(open().end, gpu_.createEvent());
  }
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuEventRecord, open().end.get(), stream_));
  if (++fenced_ == batches_.size()) batches_.emplace_back();
  bytesSinceFence_ = 0;
  return Device::Fence(fencesReached_ + fenced_);
}

absl::Status HostLink::await(Device::Fence fence, absl::FunctionRef<absl::Status()> poll) {
  absl::Status status = pollUntil([&]() -> absl::StatusOr<bool> {
    while (fencesReached_ < static_cast<uint64_t>(fence)) {
      MW_ASSIGN_OR_RETURN(const bool reached, isDone(batches_.front().end.get()));
      if (!reached) break;
      retireOldest();
    }
    // Even if the fence was reached: an aborted transfer ends too, but with no result.
    MW_RETURN_IF_ERROR(poll());
    return fencesReached_ >= static_cast<uint64_t>(fence);
  });
  if (status.ok()) return status;
  // The caller need not keep these destinations any longer.
  for (Batch& batch : batches_) batch.downloads.clear();
  return status;
}

void HostLink::retireOldest() {
  Batch& batch = batches_.front();
  for (const auto& [staged, destination] : batch.downloads) {
    std::memcpy(destination.data(), staged, destination.size());
  }
  for (Block& block : batch.blocks) {
    block.used = 0;
    idleBlocks_.push_back(std::move(block));
  }
  batch.blocks.clear();
  batch.downloads.clear();
  std::ranges::rotate(batches_, batches_.begin() + 1);
  --fenced_;
  ++fencesReached_;
}

}  // namespace meshwright::cuda
