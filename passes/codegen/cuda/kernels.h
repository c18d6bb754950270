// How each kind of kernel is dealt to blocks and threads.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/codegen/cuda/thread_block.h"
#include "passes/codegen/loops/kernel_frame.h"

namespace meshwright::cuda {

void emitMap(KernelFrame& frame, ThreadBlock& block);
void emitRows(KernelFrame& frame, ThreadBlock& block);
void emitColumns(KernelFrame& frame, ThreadBlock& block, nn::ReduceOp op);
void emitScatter(KernelFrame& frame, ThreadBlock& block, nn::ScatterAddOp op);
void emitScan(KernelFrame& frame, ThreadBlock& block, nn::CumsumOp op);

/// The operands are as the program schema lists them for a fallback kernel.
void emitMatmul(LaneEmitter& emitter, ThreadBlock& block, exec::MatmulOp op);

}  // namespace meshwright::cuda
