// Who reads a value's memory, and when another value may take it over.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/codegen/fusion/schedule.h"

namespace meshwright {

/// On a join of parameters: they are to lie one after another, so that it is a view of them all.
inline constexpr StringLiteral kStackAttr = "exec.stack";

/// The value that owns the memory in which `value` lies.
Value ownerOf(Value value);
bool isInstruction(Operation* op);
/// The op at which `op` is done with its operands and results.
Operation* endOf(Operation* op);
/// The instructions that read the memory of `owner`.
SmallVector<Operation*> readersOf(Value owner);

class InPlace {
 public:
  LogicalResult analyze(ModuleOp kernels);

  /// Whether `result` can be written into the memory of `owner`, which is as large.
  bool canReplace(OpResult result, Value owner);

 private:
  bool worksInPlace(OpResult result, OpOperand& operand);

  DenseMap<StringAttr, std::pair<func::FuncOp, Schedule>> byName_;
};

}  // namespace meshwright
