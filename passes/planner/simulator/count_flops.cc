#include "dialects/nn/ops.h"
#include "passes/planner/simulator/counts.h"

namespace meshwright::planner {
namespace {

constexpr StringLiteral kModelFlopsAttr = "exec.model_flops";

}  // namespace

LogicalResult countFlops(ModuleOp module) {
  double flops = 0;
  module.walk([&](nn::Contraction op) { flops += op.getFlops(); });
  if (flops > 0) module->setAttr(kModelFlopsAttr, Builder(module).getF64FloatAttr(flops));
  return success();
}

double modelFlopsOf(ModuleOp module) {
  auto flops = module->getAttrOfType<FloatAttr>(kModelFlopsAttr);
  return flops ? flops.getValueAsDouble() : 0;
}

}  // namespace meshwright::planner
