// What cuDNN's handles stand for, and the arithmetic of a convolution.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <vector>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/floats.h"
#include "tests/emulator/core/scheduler.h"

namespace meshwright::emulator::cudnn {

struct Library {
  static constexpr const char* kKind = "cuDNN handle";

  explicit Library(Ordinal device) : resource(device, "a cuDNN handle") {}

  Resource resource;
  cudaStream_t stream = nullptr;
};

// Only dense, row-major tensors are emulated. The sizes are empty until they are set.
struct Tensor {
  static constexpr const char* kKind = "tensor descriptor";
  cudaDataType type = CUDA_R_32F;
  std::vector<int> sizes;
};

struct Filter {
  static constexpr const char* kKind = "filter descriptor";
  cudaDataType type = CUDA_R_32F;
  std::vector<int> sizes;
};

struct Windows {
  static constexpr const char* kKind = "convolution descriptor";

  std::vector<int> paddings;
  std::vector<int> strides;
  std::vector<int> dilations;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

enum Role : uint8_t { kX, kW, kY };

struct Convolution {
  Role written;
  cudaDataType type;
  Windows windows;
  std::array<std::vector<int>, 3> sizes;  // By role.
  std::array<uint64_t, 3> addresses = {};
  uint64_t workspace = 0;
  uint64_t workspaceBytes = 0;

  uint64_t bytesOf(Role role) const;
  void operator()(Execution& execution) const;
};

}  // namespace meshwright::emulator::cudnn
