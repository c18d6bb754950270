// What a profile says of each generated kernel. The pass describe-kernels notes it.
#pragma once

#include "dialects/mlir.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// Fills in the fields for profiles, if `kernels` has a description of `out`.
void writeDescription(ModuleOp kernels, program::Kernel& out);

/// A kernel's name, and those of the kernels whose launches it replaces.
using MergedKernel = std::pair<StringAttr, SmallVector<StringAttr>>;
/// Gives each the summary of its largest part, and the work of them all.
void describeMergedKernels(ModuleOp kernels, ArrayRef<MergedKernel> merged);

}  // namespace meshwright
