// A program's kernels, loaded into this process.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/file.h"
#include "runtime/program/program.pb.h"

namespace meshwright::cpu {

struct LoadedKernel {
  void (*function)(void* const* operands, int64_t begin, int64_t end) = nullptr;
  int64_t workItems = 0;
  int64_t itemCost = 0;
};

class KernelLibrary {
 public:
  // Writes no file.
  static absl::StatusOr<std::shared_ptr<const KernelLibrary>> load(const program::Program& program);
  ~KernelLibrary();

  const LoadedKernel& kernel(int index) const { return kernels_[index]; }

 private:
  KernelLibrary() = default;

  // The loader knows a library by its path, so the descriptor's number stays taken while it is
  // open.
  FileDescriptor image_;
  void* handle_ = nullptr;
  std::vector<LoadedKernel> kernels_;
};

}  // namespace meshwright::cpu
