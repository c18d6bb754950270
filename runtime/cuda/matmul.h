// Matmuls by cuBLASLt.
#pragma once

#include <cstddef>
#include <memory>

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/kernel.h"
#include "runtime/device/device.h"

struct cublasLtContext;

namespace meshwright::cuda {

// What the matmuls of one stream share.
class Blas {
 public:
  static constexpr uint64_t kWorkspaceAlignment = 256;

  static absl::StatusOr<std::unique_ptr<Blas>> create(const Gpu& gpu, CUstream stream, bool tf32);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // `fallback` runs whenever the library declines. It may be null, and is not copied.
  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(const program::Matmul& matmul,
                                                           const Kernel* fallback);

  // For the prepared matmuls: what the library may use, and then room for a bias.
  size_t workspaceBytes() const { return librarysBytes() + biasBytes_; }
  // Before any matmul is queued.
  void setWorkspace(DeviceAddress workspace) { workspace_ = workspace; }

 private:
  class Call;
  class MatmulOperation;

  Blas(const Gpu& gpu, CUstream stream, bool tf32, cublasLtContext* handle)
      : gpu_(gpu), stream_(stream), tf32_(tf32), handle_(handle) {}

  size_t librarysBytes() const;
  // `bias` itself, or a copy that lasts until the next.
  absl::StatusOr<void*> alignedBias(void* bias, size_t bytes) const;

  const Gpu& gpu_;
  CUstream stream_;
  const bool tf32_;
  cublasLtContext* const handle_;
  size_t biasBytes_ = 0;
  DeviceAddress workspace_ = nullptr;
};

}  // namespace meshwright::cuda
