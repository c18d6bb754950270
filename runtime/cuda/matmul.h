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
  absl::StatusOr<std::unique_ptr<Operation>> prepare(const program::Matmul& matmul,
                                                     const Kernel* fallback) const;

  size_t workspaceBytes() const;
  // Before any matmul is queued.
  void setWorkspace(DeviceAddress workspace) { workspace_ = workspace; }

 private:
  class Call;
  class MatmulOperation;

  Blas(const Gpu& gpu, CUstream stream, bool tf32, cublasLtContext* handle)
      : gpu_(gpu), stream_(stream), tf32_(tf32), handle_(handle) {}

  const Gpu& gpu_;
  CUstream stream_;
  const bool tf32_;
  cublasLtContext* const handle_;
  DeviceAddress workspace_ = nullptr;
};

}  // namespace meshwright::cuda
