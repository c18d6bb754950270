// Translates the ops that compute, and their operands, into the runtime's schema.
#pragma once

#include "dialects/exec/ops.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

/// By name: where each kernel stands in the program's list. Those with no work are left out.
using KernelNumbers = DenseMap<StringAttr, int>;

void writeOperand(int64_t offset, int64_t bytes, program::Operand& out);
void writeOperand(Value value, program::Operand& out);

void writeLaunch(exec::LaunchOp op, const KernelNumbers& kernels, program::Launch& launch);
/// With the kernel that it runs on its pieces, if it has one.
void writeMatmul(exec::MatmulOp op, const KernelNumbers& kernels, program::Matmul& matmul);
void writeConvolution(exec::ConvolutionOp op, program::Convolution& out);
void writeAttention(exec::AttentionOp op, const KernelNumbers& kernels,
                    program::Attention& attention);

}  // namespace meshwright
