// An entry of a loaded PTX module, with the size of its launch.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cuda/driver_api.h"

namespace meshwright::cuda {

struct Kernel {
  CUfunction function = nullptr;
  int64_t blocks = 0;
  int threads = 0;

  // Every parameter has eight bytes.
  absl::Status launch(std::span<void* const> arguments, CUstream stream) const;
};

absl::StatusOr<CUfunction> findEntry(CUmodule module, const std::string& symbol);

}  // namespace meshwright::cuda
