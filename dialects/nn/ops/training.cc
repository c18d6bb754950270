#include "dialects/nn/ops.h"

namespace meshwright::nn {

LogicalResult GradientOp::verify() {
  if (getParameter().getDefiningOp<ParameterOp>()) return success();
  return emitOpError("must name a parameter");
}

FactorRule GradientOp::getFactorRule() { return FactorRule::elementwise(*this); }

}  // namespace meshwright::nn
