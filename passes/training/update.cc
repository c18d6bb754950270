#include "passes/training/update.h"

#include "dialects/nn/precision.h"
#include "passes/codegen/target.h"
#include "passes/training/storage.h"

namespace meshwright {

using nn::Tensor;

constexpr StringLiteral kMeanSuffix = ".moment1_0";
constexpr StringLiteral kVarianceSuffix = ".moment2_0";
constexpr StringLiteral kVelocitySuffix = ".velocity_0";

Tensor spreadOver(Tensor scalar, Tensor tensor) {
  return broadcastTo(convert(scalar, tensor.elementType()), tensor.shape());
}

Update::Update(const plan::Optimizer& options, Tensor rate, Tensor step, Tensor proceeds)
    : options_(options),
      adam_(adamOf(options)),
      builder_(rate.builder()),
      rate_(rate),
      proceeds_(proceeds) {
  // Beside a smaller eps, the root of a subnormal number would count.
  constexpr double kLeastEps = 1e-10;
  flushes_ = !isForCuda(rate.value().getDefiningOp()->getParentOfType<ModuleOp>()) &&
             (options.has_sgd() || adam_.eps >= kLeastEps);
  if (options.has_sgd()) return;
  if (options.has_adamw()) shrink_ = 1 - (rate * adam_.weightDecay);
  common_ = biasCorrectionAt(step);
}

Update::BiasCorrection Update::biasCorrectionAt(Tensor step) const {
  const auto correction = [&](double beta) {
    return 1 - nn::apply<nn::PowOp>(step.filled(beta), step);
  };
  return {rate_ / correction(adam_.beta1), nn::apply<nn::RsqrtOp>(correction(adam_.beta2))};
}

void Update::countAlone(nn::ParameterOp parameter, Tensor step) {
  own_[parameter] = biasCorrectionAt(step);
}

void Update::keepState(nn::ParameterOp parameter) {
  if (!options_.has_sgd()) {
    declareStateFor(builder_, parameter, kMeanSuffix);
    declareStateFor(builder_, parameter, kVarianceSuffix);
  } else if (options_.sgd().momentum() != 0) {
    declareStateFor(builder_, parameter, kVelocitySuffix);
  }
}

void Update::apply(nn::ParameterOp parameter, Tensor gradient) {
  const bool hasMaster = nn::isHalf(parameter.getResult()) && options_.master_weights();
  Tensor weight = builder_(parameter);
  if (hasMaster) {
    weight = declareMasterOf(builder_, parameter);
  } else if (partOf(parameter) != dist::shardingAttrOf(parameter)) {
    weight = builder_.make<dist::ReshardOp>(parameter, partOf(parameter));
  }
  weight = convert(weight, gradient.elementType());
  const Tensor next = unlessSkipped(
      options_.has_sgd() ? sgd(parameter, weight, gradient) : adam(parameter, weight, gradient),
      weight);
  if (hasMaster) builder_.create<nn::AssignOp>(weight, next);
  builder_.create<nn::AssignOp>(parameter, convert(next, parameter.getType().getElementType()));
}

Tensor Update::unlessSkipped(Tensor next, Tensor present) {
  return proceeds_ ? select(broadcastTo(proceeds_, next.shape()), next, present) : next;
}

Tensor Update::accumulate(nn::ParameterOp parameter, StringRef suffix, double kept, Tensor added) {
  const Tensor state = declareStateFor(builder_, parameter, suffix);
  Tensor next = (state * kept) + added;
  if (flushes_ && next.elementType().isF32()) {
    next = select(nn::apply<nn::AbsOp>(next) < std::numeric_limits<float>::min(), 0, next);
  }
  next = unlessSkipped(next, state);
  builder_.create<nn::AssignOp>(state, next);
  return next;
}

Tensor Update::sgd(nn::ParameterOp parameter, Tensor weight, Tensor g) {
  const plan::Optimizer::Sgd& sgd = options_.sgd();
  if (sgd.weight_decay() != 0) g = g + (weight * sgd.weight_decay());
  if (sgd.momentum() != 0) {
    const Tensor velocity = accumulate(parameter, kVelocitySuffix, sgd.momentum(), g);
    g = sgd.nesterov() ? g + (velocity * sgd.momentum()) : velocity;
  }
  return weight - (g * spreadOver(rate_, g));
}

Tensor Update::adam(nn::ParameterOp parameter, Tensor weight, Tensor g) {
  if (!shrink_ && adam_.weightDecay != 0) g = g + (weight * adam_.weightDecay);
  const Tensor mean = accumulate(parameter, kMeanSuffix, adam_.beta1, g * (1 - adam_.beta1));
  const Tensor variance =
      accumulate(parameter, kVarianceSuffix, adam_.beta2, g * (1 - adam_.beta2) * g);
  const auto [stepSize, varianceScale] = own_.lookup_or(parameter, common_);
  const Tensor root = nn::apply<nn::SqrtOp>(variance);
  const Tensor direction = mean / ((root * spreadOver(varianceScale, g)) + adam_.eps);
  const Tensor shrunk = shrink_ ? weight * spreadOver(shrink_, g) : weight;
  return shrunk - (direction * spreadOver(stepSize, g));
}

}  // namespace meshwright
