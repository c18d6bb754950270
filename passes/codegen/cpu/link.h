// Compiles lowered kernels to a shared object, with no outside compiler or linker.
#pragma once

#include "passes/codegen/target.h"

namespace meshwright {

/// Returns the object's bytes.
FailureOr<std::string> linkCpuKernels(ModuleOp kernels, const KernelTarget& target);

}  // namespace meshwright
