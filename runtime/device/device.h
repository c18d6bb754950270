// Where one rank computes: its memory, and an ordered queue of work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

// An address in a device's memory. Only the device and its communicator read through it.
using DeviceAddress = std::byte*;

// A compute instruction that a device has made ready. It does not outlive the device.
class DeviceOperation {
 public:
  virtual ~DeviceOperation() = default;

  // Queues the work. `operands` are the addresses of operandsOf(instruction).
  virtual absl::Status enqueue(void* const* operands) = 0;
};

// Queued work takes effect in order, at any time before a later fence is reached: the CPU does it
// at once, and a GPU after the call has returned. An error in it may surface at any later call.
// One thread at a time uses a device.
class Device {
 public:
  // Stands for all the work that was queued before it.
  enum class Fence : uint64_t {};

  virtual ~Device() = default;

  // Loading. Every instruction is prepared first, since libraries then know how much scratch space
  // they need, and the arena is allocated once.

  // `instruction` is valid, and is neither a Start nor a Wait.
  virtual absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Instruction& instruction) = 0;
  // Zeroed, aligned to at least 64 bytes, and owned by the device.
  virtual absl::StatusOr<DeviceAddress> allocateArena(uint64_t bytes) = 0;

  // The queue.

  // Queues a copy from the host. `fill` writes all the bytes before the call returns, into memory
  // that the device picks: the destination itself, or a pinned buffer.
  virtual absl::Status upload(DeviceAddress destination, size_t bytes,
                              absl::FunctionRef<void(std::span<std::byte>)> fill) = 0;
  // Queues a copy to the host. `destination` stays alive until a later fence has been awaited.
  virtual absl::Status download(DeviceAddress source, std::span<std::byte> destination) = 0;
  // Queues what `enqueueAll` queues: operations and transfers, the same ones whenever `sequence` is
  // the same. So a device may record them once, and replay them without calling it again.
  virtual absl::Status enqueueSequence(int sequence, absl::FunctionRef<absl::Status()> enqueueAll) {
    return enqueueAll();
  }
  virtual absl::StatusOr<Fence> enqueueFence() = 0;
  // Blocks until the fence is reached. While it blocks it calls `poll` now and then, and gives up
  // with its error: a queue that holds a failed transfer never moves again.
  virtual absl::Status await(Fence fence, absl::FunctionRef<absl::Status()> poll) = 0;

  // How many steps should be in the queue at once to keep the device busy.
  virtual int stepsInFlight() const { return 1; }
  // Whether operations may read the host's memory, and have finished with it once they are queued.
  virtual bool readsHostMemory() const { return false; }
  // The queue as the device's own libraries know it, such as a CUDA stream; null if there is none.
  virtual void* nativeQueue() const { return nullptr; }
};

}  // namespace meshwright
