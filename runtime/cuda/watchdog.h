// Ends a rank's transfers when one takes too long or the run fails. It has a thread of its own,
// since the rank's may be held inside the driver by a stream that no longer moves.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/nccl_groups.h"

namespace meshwright::cuda {

// The host cannot see into a graph, so the communication stream itself writes the number of the
// transfer that it is in to a word of host memory.
class Watchdog {
 public:
  static constexpr uint32_t kNoTransfer = 0;

  static absl::StatusOr<std::unique_ptr<Watchdog>> create(int rank, const CudaDevice& device,
                                                          NcclGroups& groups);

  // Gives a transfer its number.
  uint32_t watch(const Patience& patience);
  absl::Status enqueueMark(uint32_t transfer, CUstream stream) const;
  void stop() { thread_ = {}; }

 private:
  Watchdog(int rank, const CudaDevice& device, NcclGroups& groups)
      : rank_(rank), device_(device), groups_(groups) {}

  void run(const std::stop_token& stop);

  const int rank_;
  const CudaDevice& device_;
  NcclGroups& groups_;
  PinnedMemory mark_;
  CUdeviceptr markOnDevice_ = 0;
  std::mutex mutex_;
  std::vector<Patience> transfers_ = {Patience()};  // By number.
  std::jthread thread_;
};

}  // namespace meshwright::cuda
