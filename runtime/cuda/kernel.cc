#include "runtime/cuda/kernel.h"

#include "absl/container/inlined_vector.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {

absl::Status Kernel::launch(std::span<void* const> arguments, CUstream stream) const {
  if (blocks == 0) return absl::OkStatus();
  constexpr size_t kUsualMost = 512;
  absl::InlinedVector<void*, kUsualMost> parameters;
  for (void* const& argument : arguments) {
    parameters.push_back(const_cast<void*>(static_cast<const void*>(&argument)));
  }
  return MW_DRIVER_CALL(cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream,
                        parameters.data(), nullptr);
}

absl::StatusOr<CUfunction> findEntry(CUmodule module, const std::string& symbol) {
  CUfunction function = nullptr;
  const CUresult result = module == nullptr
                              ? CUDA_ERROR_NOT_FOUND
                              : driver().cuModuleGetFunction(&function, module, symbol.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) {
    return invalidInput("the program's kernels lack '", symbol, "'; compile it again");
  }
  MW_RETURN_IF_ERROR(driverStatus("cuModuleGetFunction", result));
  return function;
}

}  // namespace meshwright::cuda
