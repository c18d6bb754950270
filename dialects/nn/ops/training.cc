#include "dialects/nn/ops.h"

namespace meshwright::nn {

LogicalResult GradOp::verify() {
  if (getSeed() && getSeed().getType() != getOutput().getType()) {
    return emitOpError() << "needs a seed of the output's type, " << getOutput().getType();
  }
  if (getInputs().empty() || !llvm::equal(getInputs().getTypes(), getGradients().getTypes())) {
    return emitOpError("needs at least one input, and a result of each input's type");
  }
  return success();
}

LogicalResult GradientOp::verify() {
  if (getParameter().getDefiningOp<ParameterOp>()) return success();
  return emitOpError("must name a parameter");
}

FactorRule GradientOp::getFactorRule() { return FactorRule::elementwise(*this); }

}  // namespace meshwright::nn
