#include "runtime/session/backend.h"

#include <algorithm>
#include <array>

#include "runtime/comm/in_process.h"
#include "runtime/comm/process_transport.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/backend.h"
#include "runtime/executor/host_memory.h"
#include "runtime/launch/placement.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// For the same target, with one rank and nothing to run.
program::Program emptyProgramLike(const program::Program& program) {
  program::Program empty;
  *empty.mutable_target() = program.target();
  empty.add_rank_classes()->add_ranks(0);
  return empty;
}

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
  if (processes->size() > 1) {
    MW_ASSIGN_OR_RETURN(backend.transport, createNearestTransport(processes, backend.spin));
  } else {
    backend.transport = createInProcessTransport(
        {.worldSize = ranks, .spin = backend.spin, .timeout = options.timeout});
  }
  const cpu::DeviceOptions deviceOptions{.threadsPerRank = threads, .spin = backend.spin};
  MW_ASSIGN_OR_RETURN(backend.devices,
                      cpu::createDevices(program, backend.transport->localRanks(), deviceOptions));
  backend.createSpareDevice = [empty = emptyProgramLike(program),
                               deviceOptions](int) -> absl::StatusOr<std::unique_ptr<Device>> {
    MW_ASSIGN_OR_RETURN(auto devices, cpu::createDevices(empty, std::array{0}, deviceOptions));
    return std::move(devices.front());
  };
  return backend;
}

absl::StatusOr<Backend> createCudaBackend(const program::Program& program,
                                          const BackendOptions& options) {
  const auto& [launch, processes] = options.membership;
  const int ranks = program.world_size();
  const bool asThreads = options.gpuRanksAsThreads && processes->size() == 1 && ranks > 1;
  if (!asThreads && processes->size() != ranks) {
    return invalidInput("a GPU program of ", ranks, " ranks needs a process for each, and has ",
                        processes->size(), "; start them with launchRanks()");
  }
  // NCCL warns that graphs may deadlock if one process has several GPUs.
  const cuda::Options cudaOptions{.graphs = options.cudaGraphs && !asThreads, .tf32 = options.tf32};
  MW_ASSIGN_OR_RETURN(const int gpus, cuda::deviceCount());
  Backend backend;
  const auto offerSpareDevices = [&](int firstOrdinal) {
    backend.createSpareDevice = [=, empty = emptyProgramLike(program)](int local) {
      return cuda::createDevice(empty, firstOrdinal + local, cudaOptions);
    };
  };
  if (asThreads) {
    offerSpareDevices(0);
    if (ranks > gpus) {
      return invalidInput("the program has ", ranks, " ranks, and this machine shows ", gpus,
                          " GPU(s); use a smaller mesh, or several machines with mpirun");
    }
    for (int rank = 0; rank < ranks; ++rank) {
      MW_ASSIGN_OR_RETURN(backend.devices.emplace_back(),
                          cuda::createDevice(program, rank, cudaOptions));
    }
    auto host = createInProcessTransport({.worldSize = ranks, .timeout = options.timeout});
    MW_ASSIGN_OR_RETURN(backend.transport, cuda::createNcclTransport(std::move(host)));
    return backend;
  }
  MW_ASSIGN_OR_RETURN(const int ordinal, chooseGpu(launch, gpus));
  offerSpareDevices(ordinal);
  MW_ASSIGN_OR_RETURN(backend.devices.emplace_back(),
                      cuda::createDevice(program, ordinal, cudaOptions));
  MW_ASSIGN_OR_RETURN(backend.transport,
                      cuda::createNcclTransport(createProcessTransport(processes)));
  return backend;
}

}  // namespace

absl::StatusOr<Backend> createBackend(const program::Program& program,
                                      const BackendOptions& options) {
  MW_RETURN_IF_ERROR(checkHostMemory(program, *options.membership.processes));
  return program.target().kind() == program::Target::CUDA ? createCudaBackend(program, options)
                                                          : createCpuBackend(program, options);
}

}  // namespace meshwright
