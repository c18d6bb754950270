// The functions of the CUDA driver that the runtime calls.
#pragma once

#include <cuda.h>

#include "absl/status/status.h"

// cuda.h defines some of these names as macros, which give the versioned symbol: cuMemAlloc_v2.
#define MW_DRIVER_FUNCTIONS(X)   \
  X(cuDriverGetVersion)          \
  X(cuInit)                      \
  X(cuGetErrorName)              \
  X(cuGetErrorString)            \
  X(cuDeviceGetCount)            \
  X(cuDeviceGet)                 \
  X(cuDeviceGetName)             \
  X(cuDeviceGetAttribute)        \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuDevicePrimaryCtxRelease)   \
  X(cuCtxSetCurrent)             \
  X(cuModuleLoadDataEx)          \
  X(cuModuleUnload)              \
  X(cuModuleGetFunction)         \
  X(cuLaunchKernel)              \
  X(cuMemGetInfo)                \
  X(cuMemAlloc)                  \
  X(cuMemFree)                   \
  X(cuMemHostAlloc)              \
  X(cuMemHostGetDevicePointer)   \
  X(cuMemFreeHost)               \
  X(cuMemsetD8Async)             \
  X(cuMemcpyHtoDAsync)           \
  X(cuMemcpyDtoHAsync)           \
  X(cuMemcpyDtoDAsync)           \
  X(cuStreamCreateWithPriority)  \
  X(cuStreamDestroy)             \
  X(cuStreamQuery)               \
  X(cuStreamWaitEvent)           \
  X(cuStreamWriteValue32)        \
  X(cuStreamBeginCapture)        \
  X(cuStreamEndCapture)          \
  X(cuEventCreate)               \
  X(cuEventDestroy)              \
  X(cuEventRecord)               \
  X(cuEventQuery)                \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch)               \
  X(cuGraphExecDestroy)          \
  X(cuGraphDestroy)

namespace meshwright::cuda {

struct DriverApi {
#define MW_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  MW_DRIVER_FUNCTIONS(MW_MEMBER)
#undef MW_MEMBER
};

// Loads libcuda.so.1, checks its version and starts it, once for the process.
absl::Status loadDriver();
// After loadDriver() has succeeded.
const DriverApi& driver();

absl::Status driverStatus(const char* function, CUresult result);

#define MW_DRIVER_CALL(function, ...) \
  ::meshwright::cuda::driverStatus(#function, ::meshwright::cuda::driver().function(__VA_ARGS__))

}  // namespace meshwright::cuda
