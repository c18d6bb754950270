#include "passes/codegen/compute_writer.h"

#include "dialects/exec/attention.h"
#include "passes/codegen/cpu/epilogues.h"
#include "passes/codegen/in_place.h"
#include "passes/codegen/offsets.h"
#include "passes/codegen/program_writer.h"
#include "passes/update/own_parts.h"

namespace meshwright {
namespace {

void writeMatrix(Value tensor, const exec::MatrixAccess& access, auto& out) {
  const int64_t width = byteWidthOf(typeOf(tensor).getElementType());
  writeOperand(offsetOf(tensor) + (access.offset * width), access.span() * width,
               *out.mutable_data());
  out.set_row_stride(access.rowStride);
  out.set_column_stride(access.columnStride);
  out.mutable_batch_strides()->Assign(access.batchStrides.begin(), access.batchStrides.end());
}

/// Of a matmul or a convolution.
void writeTypes(Operation* op, auto& out) {
  const Type given = typeOf(op->getOperand(0)).getElementType();
  const Type written = typeOf(op->getResult(0)).getElementType();
  out.set_type(dataTypeOf(given));
  if (written != given) out.set_result_type(dataTypeOf(written));
}

void writeEpilogue(exec::MatmulOp op, exec::LaunchOp launch, const KernelNumbers& kernels,
                   program::Matmul& matmul) {
  program::Matmul::Epilogue& epilogue = *matmul.mutable_epilogue();
  writeLaunch(launch, kernels, *epilogue.mutable_launch());
  const auto inputs = launch.getInputs();
  const auto product =
      llvm::find_if(inputs, [&](Value input) { return ownerOf(input) == op.getResult(); });
  epilogue.set_position(static_cast<int32_t>(product - inputs.begin()));
  epilogue.set_columns(kEpilogueColumns);
  epilogue.set_transient(isTransient(op));
  if (!epilogue.transient() || product == inputs.end()) return;
  matmul.mutable_result()->clear_data();
  epilogue.mutable_launch()->mutable_operands(epilogue.position())->Clear();
}

}  // namespace

void writeOperand(int64_t offset, int64_t bytes, program::Operand& out) {
  const int64_t slot = offset / exec::kSlotStride;
  slot < kFirstShiftSlot ? out.set_slot(slot) : out.set_shift(slot - kFirstShiftSlot + 1);
  out.set_offset(offset % exec::kSlotStride);
  out.set_bytes(bytes);
}

void writeOperand(Value value, program::Operand& out) {
  writeOperand(offsetOf(value), bytesIn(value), out);
}

void writeLaunch(exec::LaunchOp op, const KernelNumbers& kernels, program::Launch& launch) {
  launch.set_kernel(kernels.lookup_or(op.getKernel().getLeafReference(), -1));
  for (const Value input : op.getInputs()) writeOperand(input, *launch.add_operands());
  for (const Value output : op.getOutputs()) writeOperand(output, *launch.add_operands());
}

void writeMatmul(exec::MatmulOp op, const KernelNumbers& kernels, program::Matmul& matmul) {
  const auto [lhs, rhs, result] = op.getAccesses();
  writeTypes(op, matmul);
  matmul.mutable_batch()->Assign(result.sizes.begin(), result.sizes.end());
  matmul.set_m(result.rows);
  matmul.set_n(result.columns);
  matmul.set_k(lhs.columns);
  writeMatrix(op.getLhs(), lhs, *matmul.mutable_lhs());
  writeMatrix(op.getRhs(), rhs, *matmul.mutable_rhs());
  writeMatrix(op.getResult(), result, *matmul.mutable_result());
  constexpr std::array kActivations{program::Matmul::IDENTITY, program::Matmul::GELU_TANH};
  matmul.set_activation(kActivations[static_cast<size_t>(op.getActivation())]);
  if (op.getBias()) writeOperand(op.getBias(), *matmul.mutable_bias());
  if (const exec::LaunchOp epilogue = epilogueOf(op)) writeEpilogue(op, epilogue, kernels, matmul);
  if (const SymbolRefAttr fallback = op.getFallbackAttr()) {
    matmul.set_fallback_kernel(kernels.lookup_or(fallback.getLeafReference(), -1));
  }
}

void writeConvolution(exec::ConvolutionOp op, program::Convolution& out) {
  using program::Convolution;
  constexpr std::array kKinds{Convolution::FORWARD, Convolution::INPUT_GRADIENT,
                              Convolution::WEIGHT_GRADIENT};
  const auto [x, w, y] = op.getTensors();
  out.set_kind(kKinds[static_cast<size_t>(op.getKind())]);
  writeTypes(op, out);
  out.set_widened(op.getWidened());
  out.set_batch(shapeOf(x)[0]);
  out.set_inputs(shapeOf(w)[1]);
  out.set_groups(shapeOf(x)[1] / out.inputs());
  out.set_outputs(shapeOf(w)[0] / out.groups());
  for (const size_t along : llvm::seq(op.getStrides().size())) {
    Convolution::Dim& dim = *out.add_dims();
    dim.set_x_size(shapeOf(x)[along + 2]);
    dim.set_w_size(shapeOf(w)[along + 2]);
    dim.set_y_size(shapeOf(y)[along + 2]);
    dim.set_stride(op.getStrides()[along]);
    dim.set_dilation(op.getDilations()[along]);
    dim.set_padding_before(op.getBefore()[along]);
    dim.set_padding_after(op.getAfter()[along]);
  }
  writeOperand(x, *out.mutable_x());
  writeOperand(w, *out.mutable_w());
  writeOperand(y, *out.mutable_y());
}

void writeAttention(exec::AttentionOp op, const KernelNumbers& kernels,
                    program::Attention& attention) {
  const ArrayRef<int64_t> sizes = op.getSizes().take_back(4);
  attention.mutable_batch()->Assign(op.getSizes().begin(), sizes.begin());
  attention.set_queries(sizes[0]);
  attention.set_keys(sizes[1]);
  attention.set_features(sizes[2]);
  attention.set_value_features(sizes[3]);
  attention.set_scale(op.getScale().convertToDouble());
  attention.set_causal(op.getCausal());
  attention.set_zero_nans(op.getZeroNans());
  for (const exec::AttentionMatrix& matrix : exec::matricesOf(op)) {
    program::Attention::Matrix& out = *attention.add_matrices();
    out.set_role(static_cast<program::Attention::Role>(matrix.role));
    out.set_type(dataTypeOf(typeOf(matrix.tensor).getElementType()));
    writeMatrix(matrix.tensor, matrix.access, out);
  }
  if (!op.getKernelsAttr()) return;
  for (const auto kernel : op.getKernelsAttr().getAsRange<SymbolRefAttr>()) {
    attention.add_kernels(kernels.lookup_or(kernel.getLeafReference(), -1));
  }
}

}  // namespace meshwright
