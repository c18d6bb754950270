#include "passes/codegen/cuda/align_operands.h"

#include "dialects/exec/ops.h"
#include "passes/codegen/aliases.h"

namespace meshwright::cuda {

void alignConvolutionOperands(Block& task) {
  constexpr int64_t kCudnnAlignment = 16;
  for (const exec::ConvolutionOp convolution : task.getOps<exec::ConvolutionOp>()) {
    for (const Value operand : convolution->getOperands()) {
      const int64_t width = byteWidthOf(typeOf(operand).getElementType());
      if (resolveAlias(operand).offset * width % kCudnnAlignment == 0) continue;
      operand.getDefiningOp()->setAttr(exec::kStageAttr, UnitAttr::get(operand.getContext()));
    }
  }
}

}  // namespace meshwright::cuda
