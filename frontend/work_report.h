// The part of dist-compile's report that counts what a step does.
#pragma once

#include "dialects/mlir.h"
#include "llvm/Support/JSON.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// For one rank of `ranks`. docs/gpu.md describes the fields.
llvm::json::Object describeWork(ModuleOp lowered, const program::Program& program,
                                const program::RankClass& ranks);

}  // namespace meshwright
