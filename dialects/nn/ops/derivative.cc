#include "dialects/nn/batching.h"

namespace meshwright::nn {
namespace {

template <typename Op>
Tensor batchPerSample(Op op, ArrayRef<Tensor> operands, int64_t lead) {
  auto copy = cast<Op>(cloneWithLead(op, operands, lead));
  copy.setBatchDims(op.getBatchDims() + lead);
  return operands[0].builder()(copy.getResult());
}

template <typename Op>
LogicalResult verifySamples(Op op) {
  const ArrayRef<int64_t> output = shapeOf(op.getOutput());
  const ArrayRef<int64_t> input = shapeOf(op.getInput());
  const uint64_t count = op.getBatchDims();
  if (count <= std::min(output.size(), input.size()) &&
      output.take_front(count) == input.take_front(count)) {
    return success();
  }
  return op.emitOpError() << "has batch_dims = " << static_cast<int64_t>(count)
                          << ", but the output's shape " << listText(output) << " and the input's "
                          << listText(input) << " do not start with that many equal sizes";
}

}  // namespace

LogicalResult GradOp::verify() {
  if (getSeed() && getSeed().getType() != getOutput().getType()) {
    return emitOpError() << "needs a seed of the output's type, " << getOutput().getType();
  }
  if (getInputs().empty() || !llvm::equal(getInputs().getTypes(), getGradients().getTypes())) {
    return emitOpError("needs at least one input, and a result of each input's type");
  }
  return success();
}

Value GradOp::getTarget() { return getOutput(); }
OperandRange GradOp::getVariables() { return getInputs(); }
Tensor GradOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchUnchanged(*this, operands, lead);
}

LogicalResult JvpOp::verify() {
  if (getNumOperands() % 2 == 1 && !getInputs().empty() &&
      llvm::equal(getInputs().getTypes(), getTangents().getTypes())) {
    return success();
  }
  return emitOpError("needs at least one input, and a tangent of each input's type");
}

Value JvpOp::getTarget() { return getOutput(); }
OperandRange JvpOp::getVariables() { return getInputs(); }
Tensor JvpOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchUnchanged(*this, operands, lead);
}

LogicalResult JacobianOp::verify() {
  if (failed(verifySamples(*this))) return failure();
  if (getType().getElementType() != typeOf(getOutput()).getElementType()) {
    return emitOpError("gives elements of the output's type");
  }
  return verifyResultShape(
      *this, joined(shapeOf(getOutput()), shapeOf(getInput()).drop_front(getBatchDims())));
}

Value JacobianOp::getTarget() { return getOutput(); }
OperandRange JacobianOp::getVariables() { return getOperands().drop_front(); }
Tensor JacobianOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchPerSample(*this, operands, lead);
}

LogicalResult LaplacianOp::verify() { return verifySamples(*this); }

Value LaplacianOp::getTarget() { return getOutput(); }
OperandRange LaplacianOp::getVariables() { return getOperands().drop_front(); }
Tensor LaplacianOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchPerSample(*this, operands, lead);
}

Tensor WatchOp::pullback(unsigned /*operand*/, Tensor g) { return g; }

Tensor WatchOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchUnchanged(*this, operands, lead);
}

}  // namespace meshwright::nn
