// Spreads LLVM's work on the kernels over the cores.
#pragma once

#include "passes/codegen/llvm_module.h"

namespace meshwright {

/// Deals the kernels out to modules, and gives what `compile` makes of each. It runs on several
/// threads, but the modules are the same however many those are.
FailureOr<std::vector<std::string>> compileInBatches(
    ModuleOp kernels, const KernelTarget& target,
    function_ref<FailureOr<std::string>(LlvmModule&)> compile);

}  // namespace meshwright
