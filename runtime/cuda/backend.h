// The CUDA back end. Its libraries are loaded when they are first needed. In a build without the
// CUDA toolkit, each function returns an error that says so.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"

namespace meshwright::cuda {

struct Options {
  bool graphs = true;  // Whether a step is replayed as a CUDA graph.
  bool tf32 = false;   // Whether float32 matmuls may round their operands.
};

// The GPUs that this process sees: at least one, or else an error. It starts the driver, which does
// not survive a fork() without an exec().
absl::StatusOr<int> deviceCount();

// For a valid CUDA program, and an ordinal below deviceCount().
absl::StatusOr<std::unique_ptr<Device>> createDevice(const program::Program& program, int ordinal,
                                                     const Options& options);

// Connects devices that createDevice() made. `host` links the processes: it carries broadcasts and
// aborts and keeps the timeout, and its connect() is never called. Every process calls this at the
// same point, since it broadcasts. A world of one rank loads no NCCL.
absl::StatusOr<std::unique_ptr<Transport>> createNcclTransport(std::unique_ptr<Transport> host);

}  // namespace meshwright::cuda
