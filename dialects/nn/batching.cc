#include "dialects/nn/batching.h"

namespace meshwright::nn {

Operation* cloneWithLead(Operation* op, ArrayRef<Tensor> operands, int64_t lead) {
  Operation* copy = operands[0].builder().clone(*op);
  copy->setOperands(llvm::to_vector_of<Value>(operands));
  for (Value result : copy->getResults()) {
    const Shape shape = joined(operands[0].shape().take_front(lead), shapeOf(result));
    result.setType(typeOf(result).clone(shape));
  }
  return copy;
}

Tensor batchUnchanged(Operation* op, ArrayRef<Tensor> operands, int64_t lead) {
  return operands[0].builder()(cloneWithLead(op, operands, lead)->getResult(0));
}

FailureOr<SmallVector<Tensor>> batchOp(Operation* op, ArrayRef<Tensor> operands, int64_t lead) {
  Builder& builder = operands[0].builder();
  Tensor first;
  if (auto batchable = dyn_cast<Batchable>(op)) {
    first = batchable.batched(operands, lead);
  } else if (isa<Elementwise>(op)) {
    first = batchUnchanged(op, operands, lead);
  } else {
    return op->emitOpError("cannot stand in a local_map or a jacobian; move it outside");
  }
  if (op->getNumResults() == 1) return SmallVector<Tensor>{first};
  return llvm::map_to_vector(first.value().getDefiningOp()->getResults(),
                             [&](Value result) { return builder(result); });
}

Tensor repeated(Tensor x, ArrayRef<int64_t> lead) {
  return broadcast(x, joined(lead, x.shape()), shifted(range(0, x.rank()), std::ssize(lead)));
}

}  // namespace meshwright::nn
