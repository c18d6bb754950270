// One rank's end of the NCCL transport.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/nccl_api.h"

namespace meshwright::cuda {

// Returns once all ranks of `run` have connected with the same `worldId`. `run` keeps the first
// failure, and gives it from poll(). In a world of one, no NCCL function is called.
absl::StatusOr<std::unique_ptr<Communicator>> connectNccl(Transport& run, int rank,
                                                          CudaDevice& device,
                                                          const ncclUniqueId& worldId);

}  // namespace meshwright::cuda
