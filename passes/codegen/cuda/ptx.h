// Compiles lowered kernels to PTX. Of the CUDA toolkit it needs only libdevice.
#pragma once

#include "passes/codegen/target.h"

namespace meshwright {

/// The dialects of CUDA kernels, for those who would rather not include their headers.
void addGpuDialects(DialectRegistry& registry);

FailureOr<std::string> compileToPtx(ModuleOp kernels, const KernelTarget& target);

}  // namespace meshwright
