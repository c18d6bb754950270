// The back ends that the conformance suites run against. A new one is added in backends.cc, or
// in gpu_backends.cc if it needs a GPU.
#pragma once

#include <gtest/gtest.h>

#include <climits>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "runtime/session/backend.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {

struct BackendCase {
  std::string name;
  std::function<absl::StatusOr<Backend>(const program::Program&, const BackendOptions&)> create;
  // Gives a program its target, and an image that has the kernel `increment`.
  program::Program (*withKernels)(program::Program) = withTestKernels;
  int mostRanks = INT_MAX;
  // For ranks that are processes: runs the present test in them. False in those processes.
  bool (*relaunch)(int ranks) = nullptr;
};

inline std::ostream& operator<<(std::ostream& stream, const BackendCase& backend) {
  return stream << backend.name;
}

std::vector<BackendCase> allBackends();
// Those that add only a transport.
std::vector<BackendCase> launchedBackends();

using BackendTest = testing::TestWithParam<BackendCase>;

#define INSTANTIATE_FOR_ALL_BACKENDS(Suite)                                   \
  INSTANTIATE_TEST_SUITE_P(Backends, Suite, testing::ValuesIn(allBackends()), \
                           testing::PrintToStringParamName())

void put(Device& device, DeviceAddress address, std::span<const std::byte> bytes);
// Waits for the device.
absl::Status get(Device& device, DeviceAddress address, std::span<std::byte> bytes);

template <typename T>
void putValues(Device& device, DeviceAddress address, const std::vector<T>& values) {
  put(device, address, std::as_bytes(std::span(values)));
}

template <typename T>
std::vector<T> getValues(Device& device, DeviceAddress address, size_t count) {
  std::vector<T> values(count);
  EXPECT_EQ(get(device, address, std::as_writable_bytes(std::span(values))), absl::OkStatus());
  return values;
}

}  // namespace meshwright
