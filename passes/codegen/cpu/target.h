// The CPU for which kernels are generated.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

struct CpuTarget {
  std::string triple;
  std::string processor;
  std::vector<std::string> features;  // LLVM's names.

  /// This machine's architecture, with those of its extensions that kernels gain from.
  static CpuTarget host();
  /// What `record` left on the module of generated kernels.
  static std::optional<CpuTarget> of(ModuleOp kernels);
  void record(ModuleOp kernels) const;

  /// How many float32 fit a vector register.
  int64_t lanes() const;
};

}  // namespace meshwright
