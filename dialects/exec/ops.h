// The exec dialect. ops.td documents its ops.
#pragma once

#include "dialects/dist/sharding.h"

#include "dialects/exec/dialect.h.inc"
#include "dialects/exec/enums.h.inc"

namespace meshwright::exec {

inline constexpr StringLiteral kTrainTask = "train";
inline constexpr StringLiteral kEvalTask = "eval";
/// The module that holds the kernels.
inline constexpr StringLiteral kKernelModule = "kernels";

/// On an op of a task: where each result lies in the arena.
inline constexpr StringLiteral kOffsetsAttr = "exec.offsets";
/// On a task: the buffer of each of its slots. `kMicroBatchBuffer` stands for its micro-batch's
/// number.
inline constexpr StringLiteral kSlotsAttr = "exec.slots";
inline constexpr int64_t kMicroBatchBuffer = -1;
/// An offset of `k * kSlotStride + n` is n bytes into slot k, counted from 1.
inline constexpr int64_t kSlotStride = int64_t{1} << 44;
/// On a rank class: where the numbers of the micro-batches lie, `kNumberStride` bytes apart.
inline constexpr StringLiteral kNumbersAttr = "exec.numbers";
inline constexpr int64_t kNumberStride = 16;
/// On a module: the share of a step that the scheduler expects ranks to be idle.
inline constexpr StringLiteral kBubbleRateAttr = "exec.bubble_rate";
/// On an op of a kernel: its result is computed once and kept, not recomputed at each use.
inline constexpr StringLiteral kStageAttr = "exec.stage";
/// On an op of a kernel: the position of the argument in which it records a bad index.
inline constexpr StringLiteral kCheckAttr = "exec.check";
/// On a generated kernel: as in the program schema.
inline constexpr StringLiteral kWorkItemsAttr = "exec.work_items";
inline constexpr StringLiteral kItemCostAttr = "exec.item_cost";
inline constexpr StringLiteral kThreadsAttr = "exec.threads";
/// On a module: its ranks are GPUs.
inline constexpr StringLiteral kCudaAttr = "exec.cuda";
/// On the module of generated kernels: a dictionary of `triple`, `processor` and `features`.
inline constexpr StringLiteral kTargetAttr = "exec.target";

/// Where the matrices of a product lie in a tensor.
struct MatrixAccess {
  int64_t offset = 0;
  ArrayRef<int64_t> sizes;  // Of the batch dimensions.
  ArrayRef<int64_t> batchStrides;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t rowStride = 1;
  int64_t columnStride = 1;

  /// The elements from the first that is touched to the last.
  int64_t span() const;
};

}  // namespace meshwright::exec

#define GET_OP_CLASSES
#include "dialects/exec/ops.h.inc"

namespace meshwright::exec {

/// The role of the tensor that an nn source, output or metric names.
std::optional<Role> roleOf(Operation* op);
/// The name that such an op gives.
StringAttr labelOf(Operation* op);

SmallVector<TaskOp> tasksOf(ModuleOp module);
/// Null before fusion.
ModuleOp kernelModuleOf(ModuleOp module);

}  // namespace meshwright::exec
