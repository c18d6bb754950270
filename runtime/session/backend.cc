#include "runtime/session/backend.h"

#include <algorithm>

#include "runtime/comm/in_process.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

absl::StatusOr<Backend> createBackend(const program::Program& program,
                                      const BackendOptions& options) {
  if (program.target().kind() != program::Target::CPU) {
    return absl::UnimplementedError(
        "the program is for a GPU, and this runtime has only the CPU back end; compile it with "
        "--target cpu");
  }
  const int ranks = program.world_size();
  const int cores = usableCores();
  const int threads =
      options.threadsPerRank > 0 ? options.threadsPerRank : std::max(1, cores / ranks);
  Backend backend{.spin = int64_t{threads} * ranks <= cores};
  backend.transport = createInProcessTransport(
      {.worldSize = ranks, .spin = backend.spin, .timeout = options.timeout});
  MW_ASSIGN_OR_RETURN(backend.devices,
                      cpu::createDevices(program, backend.transport->localRanks(),
                                         {.threadsPerRank = threads, .spin = backend.spin}));
  return backend;
}

}  // namespace meshwright
