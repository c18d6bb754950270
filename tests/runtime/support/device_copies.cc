// put() and get() of backends.h, apart from the list of back ends, which gpu_conformance replaces.
#include <algorithm>

#include "runtime/support/status_macros.h"
#include "tests/runtime/support/backends.h"

namespace meshwright {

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
