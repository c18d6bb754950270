// The processor for which kernels are generated.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// In bytes. cuBLASLt's fastest kernels ask for it, and a GPU's tasks count on it.
inline constexpr int64_t kCudaAlignment = 256;

struct KernelTarget {
  std::string triple;
  std::string processor;
  std::vector<std::string> features;  // LLVM's names.

  /// This machine's architecture, with those of its extensions that kernels gain from.
  static KernelTarget host();
  /// What `chooseCpu` left on the model's module, or else the host.
  static FailureOr<KernelTarget> chosenCpu(ModuleOp module);
  /// PTX that any GPU from sm_80 on can run.
  static KernelTarget cuda();
  /// What `record` left on the module of generated kernels.
  static std::optional<KernelTarget> of(ModuleOp kernels);
  void record(ModuleOp kernels) const;

  bool isCuda() const { return StringRef(triple).starts_with("nvptx"); }
  /// How many float32 fit a CPU's vector register.
  int64_t lanes() const;
};

/// Why no kernels can be generated for the CPU `name`, or nothing.
std::string cpuFault(StringRef name);
/// Has kernels generated for "native", which is the host, for a level of x86-64, or for "aarch64".
LogicalResult chooseCpu(ModuleOp module, StringRef name);

/// Whether `--target-cuda` has run on the module.
bool isForCuda(ModuleOp module);

}  // namespace meshwright
