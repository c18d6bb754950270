// A CPU matmul may run the kernel behind it on each piece of its result; see the program schema.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright {

/// On such a kernel: the length of the product's rows.
inline constexpr StringLiteral kRowLengthAttr = "exec.row_length";
inline constexpr int64_t kEpilogueColumns = 64;

LogicalResult attachEpilogues(ModuleOp module);

/// Null unless `op` is a matmul that has one.
exec::LaunchOp epilogueOf(Operation* op);
bool isEpilogue(exec::LaunchOp launch);
/// Whether `op` is a matmul whose result never reaches the arena.
bool isTransient(Operation* op);

}  // namespace meshwright
