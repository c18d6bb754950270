#include "passes/training/loss_scale.h"

#include "dialects/nn/precision.h"

namespace meshwright {
namespace {

using nn::Tensor;
using Options = plan::Optimizer::LossScale;

constexpr StringLiteral kScale = "optimizer.loss_scale";
constexpr StringLiteral kGoodSteps = "optimizer.good_steps";

}  // namespace

std::optional<Options> lossScaleOf(Block& body, const plan::Optimizer& options) {
  const auto isFloat16 = [](nn::ParameterOp parameter) {
    auto storage = parameter->getAttrOfType<TypeAttr>(nn::kStorageAttr);
    return storage && storage.getValue().isF16();
  };
  if (!options.has_loss_scale() && llvm::none_of(body.getOps<nn::ParameterOp>(), isFloat16)) {
    return std::nullopt;
  }
  return options.loss_scale();
}

Tensor presentLossScale(nn::Builder& builder, const Options& options) {
  const auto type = RankedTensorType::get({}, builder.getF32Type());
  if (!options.dynamic()) return builder.fill(type, options.initial());
  for (auto state : builder.getBlock()->getOps<nn::OptimizerStateOp>()) {
    if (state.getLabel() == kScale && state.getType() == type) return builder(state);
  }
  const auto init = DenseElementsAttr::get(type, static_cast<float>(options.initial()));
  return builder.make<nn::OptimizerStateOp>(type, kScale, init, StringAttr());
}

void keepBuffersFinite(Block& body) {
  for (nn::AssignOp assign : body.getOps<nn::AssignOp>()) {
    if (!assign.getState().getDefiningOp<nn::BufferOp>() || !isFloatTensor(assign.getState())) {
      continue;
    }
    nn::Builder builder(assign);
    builder.setLoc(assign.getValue().getLoc());
    const Tensor next = builder(assign.getValue());
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    assign.getValueMutable().set(
        select((next > -kInfinity) & (next < kInfinity), next, builder(assign.getState())));
  }
}

void updateLossScale(const Options& options, Tensor scale, Tensor isFinite) {
  nn::Builder& builder = scale.builder();
  builder.create<nn::MetricOp>("loss_scale", scale.value(), /*training=*/true);
  if (!options.dynamic()) return;
  const Tensor before = builder.make<nn::OptimizerStateOp>(
      RankedTensorType::get({}, builder.getI64Type()), kGoodSteps);
  const Tensor good = select(isFinite, before + 1, 0);
  const Tensor isDue = good >= static_cast<double>(options.interval());
  builder.create<nn::AssignOp>(before, select(isDue, 0, good));
  // From 0 or from infinity, the scale would never come back.
  const Tensor next =
      select(isDue, scale * options.growth(), select(isFinite, scale, scale * options.backoff()));
  const Tensor isUsable =
      (next >= std::numeric_limits<float>::min()) & (next <= std::numeric_limits<float>::max());
  builder.create<nn::AssignOp>(scale, select(isUsable, next, scale));
}

}  // namespace meshwright
