#include "runtime/session/backend.h"

#include <algorithm>

#include "runtime/comm/in_process.h"
#include "runtime/comm/process_transport.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/backend.h"
#include "runtime/launch/placement.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

absl::StatusOr<Backend> createCpuBackend(const program::Program& program,
                                         const BackendOptions& options) {
  const std::shared_ptr<ProcessGroup>& processes = options.membership.processes;
  const int ranks = program.world_size();
  int coresPerRank = usableCores() / ranks;
  if (processes->size() > 1) {
    MW_ASSIGN_OR_RETURN(coresPerRank, agreeOnCoresPerRank(*processes));
  }
  const int threads =
      options.threadsPerRank > 0 ? options.threadsPerRank : std::max(1, coresPerRank);
  Backend backend{.spin = threads <= coresPerRank};
  backend.transport =
      processes->size() > 1
          ? createProcessTransport(processes)
          : createInProcessTransport(
                {.worldSize = ranks, .spin = backend.spin, .timeout = options.timeout});
  MW_ASSIGN_OR_RETURN(backend.devices,
                      cpu::createDevices(program, backend.transport->localRanks(),
                                         {.threadsPerRank = threads, .spin = backend.spin}));
  return backend;
}

absl::StatusOr<Backend> createCudaBackend(const program::Program& program,
                                          const BackendOptions& options) {
  const auto& [launch, processes] = options.membership;
  if (processes->size() != program.world_size()) {
    return invalidInput("a GPU program of ", program.world_size(), " ranks needs a process for ",
                        "each, and has ", processes->size(), "; start them with launchRanks()");
  }
  const cuda::Options cudaOptions{
      .timeout = options.timeout, .graphs = options.cudaGraphs, .tf32 = options.tf32};
  MW_ASSIGN_OR_RETURN(const int gpus, cuda::deviceCount());
  MW_ASSIGN_OR_RETURN(const int ordinal, chooseGpu(launch, gpus));
  Backend backend;
  MW_ASSIGN_OR_RETURN(backend.devices.emplace_back(),
                      cuda::createDevice(program, ordinal, cudaOptions));
  MW_ASSIGN_OR_RETURN(backend.transport,
                      cuda::createNcclTransport(createProcessTransport(processes), cudaOptions));
  return backend;
}

}  // namespace

absl::StatusOr<Backend> createBackend(const program::Program& program,
                                      const BackendOptions& options) {
  return program.target().kind() == program::Target::CUDA ? createCudaBackend(program, options)
                                                          : createCpuBackend(program, options);
}

}  // namespace meshwright
