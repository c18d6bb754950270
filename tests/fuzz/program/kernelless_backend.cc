#include "tests/fuzz/program/kernelless_backend.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/comm/in_process.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/profile/work.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright::fuzz {
namespace {

class TouchOperation final : public DeviceOperation {
 public:
  explicit TouchOperation(const program::Instruction& instruction)
      : operands_(operandsOf(instruction)) {}

  absl::Status enqueue(void* const* addresses) override {
    for (const program::Operand* operand : operands_) {
      const auto* bytes = static_cast<const volatile char*>(*addresses++);
      if (operand->bytes() > 0) [[maybe_unused]]
        const int ends = bytes[0] + bytes[operand->bytes() - 1];
    }
    return absl::OkStatus();
  }

 private:
  const std::vector<const program::Operand*> operands_;
};

class KernellessDevice final : public Device {
 public:
  KernellessDevice(const program::Program& program, std::unique_ptr<Device> cpu)
      : program_(program), cpu_(std::move(cpu)) {}
  ~KernellessDevice() override { std::free(arena_); }

  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Instruction& instruction) override {
    constexpr double kMostFlops = 1e6;
    if (program_.target().kind() == program::Target::CPU && !instruction.has_launch() &&
        !instruction.matmul().has_epilogue()) {
      MW_ASSIGN_OR_RETURN(std::unique_ptr<DeviceOperation> real, cpu_->prepare(instruction));
      if (workOf(program_, instruction).flops <= kMostFlops) return real;
    }
    return std::make_unique<TouchOperation>(instruction);
  }

  absl::StatusOr<DeviceAddress> allocateArena(uint64_t bytes) override {
    MW_RETURN_IF_ERROR(cpu_->allocateArena(0).status());
    if (posix_memalign(&arena_, 64, bytes) != 0) std::abort();
    std::fill_n(static_cast<std::byte*>(arena_), bytes, std::byte{0});
    return static_cast<std::byte*>(arena_);
  }

  absl::Status upload(DeviceAddress destination, size_t bytes,
                      absl::FunctionRef<void(std::span<std::byte>)> fill) override {
    return cpu_->upload(destination, bytes, fill);
  }
  absl::Status download(DeviceAddress source, std::span<std::byte> destination) override {
    return cpu_->download(source, destination);
  }
  absl::StatusOr<Fence> enqueueFence() override { return cpu_->enqueueFence(); }
  absl::Status await(Fence fence, absl::FunctionRef<absl::Status()> poll) override {
    return cpu_->await(fence, poll);
  }
  bool readsHostMemory() const override { return true; }

 private:
  const program::Program& program_;
  const std::unique_ptr<Device> cpu_;
  void* arena_ = nullptr;
};

}  // namespace

absl::StatusOr<Backend> createKernellessBackend(const program::Program& program,
                                                const BackendOptions&) {
  Backend backend{.transport = createInProcessTransport({.worldSize = program.world_size()})};
  MW_ASSIGN_OR_RETURN(auto devices,
                      cpu::createDevices(program::Program(), backend.transport->localRanks(), {}));
  for (std::unique_ptr<Device>& cpu : devices) {
    backend.devices.push_back(std::make_unique<KernellessDevice>(program, std::move(cpu)));
  }
  return backend;
}

}  // namespace meshwright::fuzz
