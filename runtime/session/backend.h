// Picks the devices and the transport that a program runs on.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "runtime/launch/launch.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

struct BackendOptions {
  int threadsPerRank = 0;                  // 0 divides the usable cores evenly among the ranks.
  std::optional<Clock::duration> timeout;  // How long a rank may go without progress.
  bool cudaGraphs = true;                  // Whether a GPU replays a step as a CUDA graph.
  bool tf32 = false;                       // Whether a GPU's float32 matmuls may use TF32.
  Membership membership;                   // From launchRanks().
  // Whether a process on its own may drive each GPU from a thread. Python cannot fork its ranks.
  bool gpuRanksAsThreads = false;
};

struct Backend {
  std::unique_ptr<Transport> transport;
  std::vector<std::unique_ptr<Device>> devices;  // One for each of the transport's local ranks.
  bool spin = false;                             // Whether every thread has a core to itself.
  // Another device like one of `devices`, with no kernels, on which to measure.
  std::function<absl::StatusOr<std::unique_ptr<Device>>(int local)> createSpareDevice;
};

// For a valid program.
absl::StatusOr<Backend> createBackend(const program::Program& program,
                                      const BackendOptions& options);

}  // namespace meshwright
