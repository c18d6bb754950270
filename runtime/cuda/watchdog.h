// Tells how far a rank's GPU has come, and ends its transfers when the run fails. That takes a
// thread, since the rank's may be held inside the driver by a stream that no longer moves.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/nccl_groups.h"

namespace meshwright::cuda {

// The host cannot see into a graph, so the communication stream itself writes which transfer it has
// begun or ended to a word of host memory.
class Watchdog {
 public:
  static absl::StatusOr<std::unique_ptr<Watchdog>> create(Activity& activity,
                                                          const CudaDevice& device,
                                                          NcclGroups& groups);

  // Gives a transfer its number.
  uint32_t watch(const NcclWait& wait);
  absl::Status enqueueBegin(uint32_t transfer, CUstream stream) const {
    return enqueueMark((2 * transfer) + 1, stream);
  }
  absl::Status enqueueEnd(uint32_t transfer, CUstream stream) const {
    return enqueueMark((2 * transfer) + 2, stream);
  }
  void stop();

  // Adds the GPU to what its host is doing.
  void operator()(Sighting& seen) const;

 private:
  Watchdog(const CudaDevice& device, NcclGroups& groups) : device_(device), groups_(groups) {}

  absl::Status enqueueMark(uint32_t mark, CUstream stream) const;
  void run(const std::stop_token& stop);

  const CudaDevice& device_;
  NcclGroups& groups_;
  PinnedMemory mark_;  // 0 before the first transfer, and odd within one.
  CUdeviceptr markOnDevice_ = 0;
  mutable std::mutex mutex_;
  std::vector<NcclWait> transfers_;  // By number.
  std::optional<Activity::Scope> scope_;
  std::jthread thread_;
};

}  // namespace meshwright::cuda
