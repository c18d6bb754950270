// The functions of NCCL that the runtime calls.
#pragma once

#include <nccl.h>

#include "absl/status/status.h"

// Ranks are processes, or threads of one process. Every communicator is non-blocking, and has its
// own unique id. A watchdog thread also calls ncclCommGetAsyncError. Each ncclCommAbort runs on a
// thread of its own, possibly before the graphs that use the communicator are destroyed.
#define MW_NCCL_FUNCTIONS(X) \
  X(ncclGetVersion)          \
  X(ncclGetErrorString)      \
  X(ncclGetLastError)        \
  X(ncclGetUniqueId)         \
  X(ncclCommInitRankConfig)  \
  X(ncclCommGetAsyncError)   \
  X(ncclCommFinalize)        \
  X(ncclCommDestroy)         \
  X(ncclCommAbort)           \
  X(ncclGroupStart)          \
  X(ncclGroupEnd)            \
  X(ncclAllReduce)           \
  X(ncclAllGather)           \
  X(ncclReduceScatter)       \
  X(ncclSend)                \
  X(ncclRecv)

namespace meshwright::cuda {

struct NcclApi {
#define MW_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  MW_NCCL_FUNCTIONS(MW_MEMBER)
#undef MW_MEMBER
};

// Loads libnccl.so.2 and checks its version, once for the process.
absl::Status loadNccl();
// After loadNccl() has succeeded.
const NcclApi& nccl();

// ncclInProgress is no error.
absl::Status ncclStatus(const char* function, ncclResult_t result);

#define MW_NCCL_CALL(function, ...) \
  ::meshwright::cuda::ncclStatus(#function, ::meshwright::cuda::nccl().function(__VA_ARGS__))

}  // namespace meshwright::cuda
