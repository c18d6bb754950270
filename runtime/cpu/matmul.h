// The Matmul instruction on the CPU.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/cpu/gemm.h"
#include "runtime/cpu/kernel_library.h"
#include "runtime/cpu/scratch.h"
#include "runtime/device/device.h"
#include "runtime/support/thread_pool.h"

namespace meshwright::cpu {

// With no `method`, the fastest is taken. Only an epilogue needs `kernels`.
absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareMatmul(
    const program::Matmul& matmul, ThreadPool& pool, Scratch& scratch,
    std::optional<GemmMethod> method, const KernelLibrary* kernels = nullptr);

}  // namespace meshwright::cpu
