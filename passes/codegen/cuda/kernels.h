// How each kind of kernel is dealt to blocks and threads.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/codegen/cuda/thread_block.h"
#include "passes/codegen/loops/kernel_frame.h"

namespace meshwright::cuda {

/// What to size the kernel's vectors for: 2 if its tensors of `domain` elements all have 16 bits,
/// and otherwise 4.
int64_t elementBytesOf(KernelFrame& frame, int64_t domain);
/// Whether the kernel can run in blocks of `ThreadBlock::kThreads`, at no great loss.
bool suitsFullBlocks(const Schedule& schedule);

void emitMap(KernelFrame& frame, ThreadBlock& block);
void emitRows(KernelFrame& frame, ThreadBlock& block);
void emitColumns(KernelFrame& frame, ThreadBlock& block, nn::ReduceOp op);
void emitScatter(KernelFrame& frame, ThreadBlock& block, nn::ScatterAddOp op);
void emitScan(KernelFrame& frame, ThreadBlock& block, nn::CumsumOp op);

/// Merges the launches that `--batch-launches` has marked. Their kernels must have been generated.
LogicalResult mergeLaunches(ModuleOp module);

/// The operands are as the program schema lists them for a fallback kernel.
void emitMatmul(LaneEmitter& emitter, ThreadBlock& block, exec::MatmulOp op);

}  // namespace meshwright::cuda
