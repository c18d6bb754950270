#include "dialects/nn/random.h"

namespace meshwright::nn {

LogicalResult ParameterOp::verify() { return verifyInit(*this, getInitAttr(), getType()); }

LogicalResult BufferOp::verify() { return verifyInit(*this, getInitAttr(), getType()); }

LogicalResult OptimizerStateOp::verify() { return verifyInit(*this, getInitAttr(), getType()); }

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
