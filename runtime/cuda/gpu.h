// One GPU's context, and the driver's objects in it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver_api.h"

namespace meshwright::cuda {

// Needs the object's context to be current.
struct Release {
  void operator()(CUstream stream) const;
  void operator()(CUevent event) const;
  void operator()(CUmodule module) const;
  void operator()(CUgraph graph) const;
  void operator()(CUgraphExec graph) const;
};
struct FreeDeviceMemory {
  void operator()(std::byte* memory) const;
};
struct FreePinnedMemory {
  void operator()(std::byte* memory) const;
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;
// Freeing either kind of memory may wait for everything that the GPU is doing.
using DeviceMemory = std::unique_ptr<std::byte, FreeDeviceMemory>;
using PinnedMemory = std::unique_ptr<std::byte, FreePinnedMemory>;

// From now on nothing is released, since a GPU is stuck. The end of the process cleans up.
void abandonGpus();
bool gpusAreAbandoned();

inline CUdeviceptr devicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

// Whether the work has finished. Neither blocks.
absl::StatusOr<bool> isDone(CUevent event);
absl::StatusOr<bool> isDone(CUstream stream);

// The ranges do not overlap, unless they are the same.
absl::Status enqueueCopy(const void* source, void* destination, size_t bytes, CUstream stream);

// Holds the primary context, which is the one that cuBLASLt and NCCL use.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> open(int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // "GPU 0 (NVIDIA H100)".
  const std::string& name() const { return name_; }
  // 90 for sm_90.
  int architecture() const { return architecture_; }
  CUcontext context() const { return context_; }

  // Makes the context the calling thread's, which all that follows needs.
  absl::Status enter() const { return MW_DRIVER_CALL(cuCtxSetCurrent, context_); }

  // A lower number is more urgent.
  absl::StatusOr<Owned<CUstream>> createStream(int priority) const;
  absl::StatusOr<Owned<CUevent>> createEvent() const;
  absl::StatusOr<Owned<CUmodule>> loadModule(const std::string& ptx) const;
  // Aligned to 256 bytes. `user` is the subject of a message: "the program".
  absl::StatusOr<DeviceMemory> allocate(size_t bytes, std::string_view user) const;
  absl::StatusOr<PinnedMemory> allocatePinned(size_t bytes) const;

 private:
  Gpu() = default;

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::string name_;
  int architecture_ = 0;
};

}  // namespace meshwright::cuda
