// Measures how fast a device can multiply and copy.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/device/device.h"
#include "runtime/profile/work.h"

namespace meshwright {

// Each call gives a device that has prepared nothing yet.
using DeviceFactory = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Device>>()>;

// The least seconds that a valid Matmul, Convolution or Copy took in a few runs. Its operands have
// offsets in an arena of its own, and no slots.
absl::StatusOr<double> timeInstruction(DeviceFactory createDevice,
                                       const program::Instruction& instruction);

// FLOP/s: the best of square products, which grow until one takes some milliseconds.
absl::StatusOr<double> measureMatmulRate(DeviceFactory createDevice, program::DataType type);

// Bytes read and written in a second, by a copy that touches that many, again and again.
absl::StatusOr<double> measureCopyRate(DeviceFactory createDevice, int64_t touchedBytes);

// What could not be measured is absent.
struct MachineLimits {
  // The least seconds that each limit allows; 0 where it is unknown.
  double arithmeticSeconds(const Work& work) const;
  double memorySeconds(const Work& work) const;

  std::map<program::DataType, double> matmulRates;
  std::map<int64_t, double> copyRates;  // By touched bytes, since small data stays in a cache.
};

// Those that bear on the tasks of a class.
MachineLimits measureLimits(DeviceFactory createDevice, const program::Program& program,
                            const program::RankClass& rankClass);

}  // namespace meshwright
