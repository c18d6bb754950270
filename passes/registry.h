// The dialects, the passes by their `dist-opt` names, and the order in which they compile a model.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

DialectRegistry compilerDialects();

/// May be called more than once.
void registerCompilerPasses();

/// What follows `apply-plan`, up to kernels in the LLVM dialect.
SmallVector<StringRef> passOrder(bool forCuda);

/// For trials: runs the passes of that order after `done`, up to and with `last`.
LogicalResult runPassesAfter(ModuleOp module, StringRef done, StringRef last, bool forCuda);

}  // namespace meshwright
