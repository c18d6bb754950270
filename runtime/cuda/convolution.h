// Convolutions by cuDNN.
#pragma once

#include <cstddef>
#include <memory>

#include "runtime/cuda/gpu.h"
#include "runtime/device/device.h"

namespace meshwright::cuda {

// What the convolutions of one stream share.
class Convolutions {
 public:
  // An error in a build without cuDNN's headers.
  static absl::StatusOr<std::unique_ptr<Convolutions>> create(const Gpu& gpu, CUstream stream);
  virtual ~Convolutions() = default;

  // Its tensors should start on 16-byte boundaries, as the compiler places them.
  virtual absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Convolution& convolution) = 0;

  // The most that any prepared convolution needs.
  virtual size_t workspaceBytes() const = 0;
  // Before any convolution is queued.
  virtual void setWorkspace(DeviceAddress workspace) = 0;
};

}  // namespace meshwright::cuda
