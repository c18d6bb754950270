// The Device that is one GPU. Its queue is the compute stream.
#pragma once

#include <map>
#include <memory>

#include "runtime/cuda/backend.h"
#include "runtime/cuda/convolution.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/host_link.h"
#include "runtime/cuda/kernel.h"

namespace meshwright::cuda {

class Blas;

class CudaDevice final : public Device {
 public:
  static absl::StatusOr<std::unique_ptr<CudaDevice>> create(const program::Program& program,
                                                            int ordinal, const Options& options);
  ~CudaDevice() override;

  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Instruction& instruction) override;
  absl::StatusOr<DeviceAddress> allocateArena(uint64_t bytes) override;
  absl::Status upload(DeviceAddress destination, size_t bytes,
                      absl::FunctionRef<void(std::span<std::byte>)> fill) override;
  absl::Status download(DeviceAddress source, std::span<std::byte> destination) override;
  absl::Status enqueueSequence(int sequence, absl::FunctionRef<absl::Status()> enqueueAll) override;
  absl::StatusOr<Fence> enqueueFence() override;
  absl::Status await(Fence fence, absl::FunctionRef<absl::Status()> poll) override;
  int stepsInFlight() const override { return 2; }
  void* nativeQueue() const override { return stream(); }

  const Gpu& gpu() const { return *gpu_; }
  CUstream stream() const { return stream_.get(); }
  // Any thread may ask.
  uint64_t fencesReached() const { return link_.fencesReached(); }
  // NCCL cannot end a communicator while a graph refers to it.
  void dropGraphs() { graphs_.clear(); }

 private:
  CudaDevice(std::unique_ptr<Gpu> gpu, Owned<CUstream> stream, const Options& options);

  absl::Status loadKernels(const program::Program& program);
  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareMatmul(const program::Matmul& matmul);
  absl::StatusOr<Owned<CUgraphExec>> capture(absl::FunctionRef<absl::Status()> enqueueAll);

  const Options options_;
  const std::unique_ptr<Gpu> gpu_;
  const Owned<CUstream> stream_;
  HostLink link_;
  Owned<CUmodule> module_;
  std::vector<Kernel> kernels_;
  DeviceMemory arena_;
  std::unique_ptr<Blas> blas_;                  // Null if the program has no matmul.
  std::unique_ptr<Convolutions> convolutions_;  // Likewise.
  std::map<int, Owned<CUgraphExec>> graphs_;    // Null for a sequence that has run only once.
};

}  // namespace meshwright::cuda
