// The processor for which kernels are generated.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

struct KernelTarget {
  std::string triple;
  std::string processor;
  std::vector<std::string> features;  // LLVM's names.

  /// This machine's architecture, with those of its extensions that kernels gain from.
  static KernelTarget host();
  /// PTX that any GPU from sm_80 on can run.
  static KernelTarget cuda();
  /// What `record` left on the module of generated kernels.
  static std::optional<KernelTarget> of(ModuleOp kernels);
  void record(ModuleOp kernels) const;

  bool isCuda() const { return StringRef(triple).starts_with("nvptx"); }
  /// How many float32 fit a CPU's vector register.
  int64_t lanes() const;
};

/// Whether `--target-cuda` has run on the module.
bool isForCuda(ModuleOp module);

}  // namespace meshwright
