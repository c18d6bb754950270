#include "tests/runtime/support/backends.h"

#include "runtime/comm/in_process.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/deferred_backend.h"

namespace meshwright {
namespace {

BackendCase cpuCase(std::string name, cpu::DeviceOptions device) {
  return {
      std::move(name),
      [=](const program::Program& program,
          const BackendOptions& options) -> absl::StatusOr<Backend> {
        Backend backend{.spin = device.spin};
        backend.transport = createInProcessTransport(
            {.worldSize = program.world_size(), .spin = device.spin, .timeout = options.timeout});
        MW_ASSIGN_OR_RETURN(backend.devices,
                            cpu::createDevices(program, backend.transport->localRanks(), device));
        return backend;
      }};
}

}  // namespace

std::vector<BackendCase> allBackends() {
  using cpu::GemmMethod;
  return {
      {"Default", createBackend},
      cpuCase("CpuPrimitive", {.spin = true, .gemmMethod = GemmMethod::kPrimitive}),
      cpuCase("CpuPrimitiveThreads", {.threadsPerRank = 3, .gemmMethod = GemmMethod::kPrimitive}),
      cpuCase("CpuTilesThreads", {.threadsPerRank = 3, .gemmMethod = GemmMethod::kTiles}),
      {"Deferred", createDeferredBackend}};
}

}  // namespace meshwright
