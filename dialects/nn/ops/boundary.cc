#include "dialects/nn/ops.h"

namespace meshwright::nn {
namespace {

LogicalResult verifyInit(Operation* op, std::optional<ElementsAttr> init) {
  if (!init) return success();
  if (isa<DenseElementsAttr>(*init) && init->getType() == op->getResult(0).getType()) {
    return success();
  }
  return op->emitOpError() << "needs an init that is dense and of type "
                           << op->getResult(0).getType() << ", but it is " << init->getType();
}

}  // namespace

LogicalResult ParameterOp::verify() { return verifyInit(*this, getInit()); }

LogicalResult BufferOp::verify() { return verifyInit(*this, getInit()); }

LogicalResult AssignOp::verify() {
  if (!isa_and_present<ParameterOp, BufferOp, OptimizerStateOp>(getState().getDefiningOp())) {
    return emitOpError("can assign only to a parameter, a buffer or optimizer state");
  }
  for (Operation* user : getState().getUsers()) {
    auto other = dyn_cast<AssignOp>(user);
    if (other && other != *this && other.getState() == getState()) {
      return emitOpError("assigns to state that is assigned elsewhere too")
          .attachNote(other.getLoc())
          .append("the other assignment");
    }
  }
  return success();
}

}  // namespace meshwright::nn
