// The host's side of a stream: copies through pinned memory, and the fences that end them.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/gpu.h"
#include "runtime/device/device.h"

namespace meshwright::cuda {

// The copies between two fences share pinned blocks, which are used again once the later fence has
// been reached. So two steps in flight settle on two sets of blocks, and allocate nothing more.
// The methods are those of Device.
class HostLink {
 public:
  HostLink(const Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  absl::Status upload(DeviceAddress destination, size_t bytes,
                      absl::FunctionRef<void(std::span<std::byte>)> fill);
  absl::Status download(DeviceAddress source, std::span<std::byte> destination);
  absl::StatusOr<Device::Fence> enqueueFence();
  absl::Status await(Device::Fence fence, absl::FunctionRef<absl::Status()> poll);

  // Any thread may ask.
  uint64_t fencesReached() const { return fencesReached_; }

 private:
  struct Block {
    PinnedMemory memory;
    size_t bytes = 0;
    size_t used = 0;
  };

  struct Download {
    const std::byte* staged;
    std::span<std::byte> destination;
  };

  // What was queued between two fences.
  struct Batch {
    std::vector<Block> blocks;
    std::vector<Download> downloads;
    Owned<CUevent> end;
  };

  Batch& open() { return batches_[fenced_]; }
  absl::StatusOr<std::byte*> stage(size_t bytes);
  absl::StatusOr<Block> takeBlock(size_t bytes);
  void retireOldest();

  const Gpu& gpu_;
  CUstream stream_;
  // Those that wait for their fences, oldest first; the open one; and empty ones for later.
  std::vector<Batch> batches_ = std::vector<Batch>(1);
  size_t fenced_ = 0;
  std::vector<Block> idleBlocks_;
  size_t bytesSinceFence_ = 0;
  std::atomic<uint64_t> fencesReached_ = 0;
};

}  // namespace meshwright::cuda
