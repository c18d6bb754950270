// Places the buffers through which a class's tasks hand values on.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/codegen/arena.h"

namespace meshwright {

/// The offset of a model's input in the arena.
using InputPlace = function_ref<int64_t(Value)>;

/// Lists each task's slots, and fills them in for each call. The buffers share one block of
/// `arena`, as far as the schedule lets them.
void placeBuffers(exec::RankClassOp ranks, Arena& arena, InputPlace placeOf);

/// The offset by which the ops of `task` name the start of a buffer.
int64_t slotOffset(exec::TaskOp task, int64_t buffer);

}  // namespace meshwright
