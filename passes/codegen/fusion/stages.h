// Chooses which values are computed once and kept: the stages. Any other value is computed anew, an
// element at a time, by each stage that uses it.
#pragma once

#include "dialects/exec/ops.h"

namespace meshwright {

/// An op whose elements can be computed where they are used.
bool isInlinable(Operation* op);
/// An op that ends up in a generated kernel.
bool isGenerated(Operation* op);

/// Marks the stages of a task with `exec.stage`.
void chooseStages(Block& task);
/// Gives each user that needs a widened value in memory its own, so that none is kept for long.
void widenForEachUser(Block& task);

/// The stored tensor to which `sum` adds `scatter`, if nothing else reads the scatter; or null. One
/// kernel can then add the updates to that tensor.
Value scatterBase(Value scatter, Value sum);

bool isStage(Value tensor);
/// Whether `tensor` is a stage, or comes from outside the generated kernels.
bool isStored(Value tensor);

/// What computing a stage takes.
struct StageBody {
  SetVector<Value> inputs;    // The stored values that it reads.
  SetVector<Operation*> ops;  // Its own op and those inlined, each after its operands.

  static StageBody of(Value stage);
};

}  // namespace meshwright
