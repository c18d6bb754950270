#include "dialects/nn/ops/attention.h"
#include "passes/planner/simulator/counts.h"

namespace meshwright::planner {
namespace {

constexpr StringLiteral kModelFlopsAttr = "exec.model_flops";

double sizeOf(Value tensor) { return static_cast<double>(elementsIn(tensor)); }

double convolutionFlops(Value w, Value y) {
  return elementsIn(w) == 0 ? 0 : 2 * sizeOf(y) * sizeOf(w) / static_cast<double>(shapeOf(w)[0]);
}

/// As is usual for this measure, masked scores count, and those that are computed again do not.
double attentionFlops(const nn::Attention& attention, double byFeatures, double byValueFeatures) {
  const int64_t features = shapeOf(attention.query).back();
  const auto keys = static_cast<double>(shapeOf(attention.key).drop_back().back());
  const auto queries = static_cast<double>(elementsIn(shapeOf(attention.query).drop_back()));
  return 2 * queries * keys *
         ((byFeatures * static_cast<double>(features)) +
          (byValueFeatures * static_cast<double>(shapeOf(attention.value).back())));
}

double flopsIn(Operation* op) {
  if (auto dot = dyn_cast<nn::DotOp>(op)) {
    double flops = 2;
    for (const auto& factor : dot.getFactorRule().factors)
      flops *= static_cast<double>(factor.size);
    return flops;
  }
  if (isa<nn::ConvOp>(op)) return convolutionFlops(op->getOperand(1), op->getResult(0));
  if (isa<nn::ConvTransposeOp>(op)) return convolutionFlops(op->getOperand(1), op->getOperand(0));
  if (isa<nn::ConvWeightOp>(op)) return convolutionFlops(op->getResult(0), op->getOperand(1));
  if (auto forward = dyn_cast<nn::TiledAttentionOp>(op)) {
    return attentionFlops(nn::Attention::of(forward), 1, 1);
  }
  if (auto gradient = dyn_cast<nn::TiledAttentionGradOp>(op)) {
    // The query's and the key's gradients share the product that gives the scores' gradient.
    const bool isValues = gradient.getPosition() == 2;
    return attentionFlops(nn::Attention::of(gradient), isValues ? 0 : 1, isValues ? 1 : 0.5);
  }
  return 0;
}

}  // namespace

LogicalResult countFlops(ModuleOp module) {
  double flops = 0;
  module.walk([&](Operation* op) { flops += flopsIn(op); });
  if (flops > 0) module->setAttr(kModelFlopsAttr, Builder(module).getF64FloatAttr(flops));
  return success();
}

double modelFlopsOf(ModuleOp module) {
  auto flops = module->getAttrOfType<FloatAttr>(kModelFlopsAttr);
  return flops ? flops.getValueAsDouble() : 0;
}

}  // namespace meshwright::planner
