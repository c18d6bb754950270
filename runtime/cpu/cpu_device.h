// Ranks that compute on the host's cores.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cpu/gemm.h"
#include "runtime/device/device.h"

namespace meshwright::cpu {

struct DeviceOptions {
  // The same for every rank: a matmul's rounding depends on it, and replicas must stay equal.
  int threadsPerRank = 1;
  bool spin = false;                     // See WaitPoint.
  std::optional<GemmMethod> gemmMethod;  // By default, the fastest for each shape.
};

// A device for each of `ranks` of a valid program. Fails if this machine lacks their instructions.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> createDevices(const program::Program& program,
                                                                   std::span<const int> ranks,
                                                                   const DeviceOptions& options);

}  // namespace meshwright::cpu
