// Does an op many times at once, along new leading dimensions.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

/// The results of `op` on `operands`, which all have `lead` more dimensions in front. Fails, with
/// an error, if the op cannot be batched.
FailureOr<SmallVector<Tensor>> batchOp(Operation* op, ArrayRef<Tensor> operands, int64_t lead);

/// A copy of `op` on such operands, with its attributes as they were.
Operation* cloneWithLead(Operation* op, ArrayRef<Tensor> operands, int64_t lead);

/// Its first result, for an op whose attributes name no dimension.
Tensor batchUnchanged(Operation* op, ArrayRef<Tensor> operands, int64_t lead);

/// Such a copy, for an op whose one dependence on dimensions is an attribute `dim`.
template <typename Op>
Tensor batchAlongDim(Op op, ArrayRef<Tensor> operands, int64_t lead) {
  auto copy = cast<Op>(cloneWithLead(op, operands, lead));
  copy.setDim(op.getDim() + lead);
  return operands[0].builder()(copy.getResult());
}

/// `x`, repeated along new leading dimensions.
Tensor repeated(Tensor x, ArrayRef<int64_t> lead);

}  // namespace meshwright::nn
