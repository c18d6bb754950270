#include "tests/runtime/support/backends.h"

#include <algorithm>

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
      cpuCase("CpuSgemmThreads", {.threadsPerRank = 3, .gemmMethod = GemmMethod::kSgemm}),
      {"Deferred", createDeferredBackend}};
}

void put(Device& device, DeviceAddress address, std::span<const std::byte> bytes) {
  const auto fill = [&](std::span<std::byte> target) { std::ranges::copy(bytes, target.begin()); };
  EXPECT_EQ(device.upload(address, bytes.size(), fill), absl::OkStatus());
}

absl::Status get(Device& device, DeviceAddress address, std::span<std::byte> bytes) {
  MW_RETURN_IF_ERROR(device.download(address, bytes));
  MW_ASSIGN_OR_RETURN(const Device::Fence fence, device.enqueueFence());
  return device.await(fence, [] { return absl::OkStatus(); });
}

}  // namespace meshwright
