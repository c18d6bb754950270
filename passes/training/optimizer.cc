// Appends clipping, the learning rate's schedule and the update to the step, as ordinary ops.
#include <map>
#include <numbers>

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/training/optimizer_options.h"

namespace meshwright {
namespace {

using nn::Tensor;

constexpr StringLiteral kStepCounter = "optimizer.step";

struct Trained {
  nn::ParameterOp parameter;
  Tensor gradient;
};

/// Scalars are float64, as in PyTorch, and are narrowed where they meet a tensor.
Tensor spreadOver(Tensor scalar, Tensor tensor) {
  return broadcastTo(convert(scalar, tensor.elementType()), tensor.shape());
}

Tensor globalNorm(nn::Builder& builder, ArrayRef<Trained> trained) {
  // Sums that are partial over the same axes are added before they are reduced, all at once.
  std::map<std::tuple<size_t, dist::Axes, unsigned>, Tensor> totals;
  DenseMap<dist::MeshAttr, size_t> meshNumbers;
  for (auto [parameter, gradient] : trained) {
    dist::Axes axes;
    size_t mesh = 0;
    if (const dist::ShardingAttr sharding = dist::shardingAttrOf(parameter)) {
      axes = dist::shardingOf(parameter).splitAxes();
      mesh = meshNumbers.try_emplace(sharding.getMesh(), meshNumbers.size()).first->second;
    }
    const Tensor squares = sum(gradient * gradient, range(0, gradient.rank()));
    Tensor& total = totals[{mesh, axes, gradient.elementType().getIntOrFloatBitWidth()}];
    total = total ? total + squares : squares;
  }
  Tensor all;
  for (const Tensor total : llvm::make_second_range(totals)) {
    const Tensor wide = convert(total, builder.getF64Type());
    all = all ? all + wide : wide;
  }
  return nn::apply<nn::SqrtOp>(all);
}

/// The rate once the warm-up is over. `step` counts from 0.
Tensor scheduledRate(const plan::Optimizer& options, Tensor step) {
  const double base = baseLearningRate(options);
  const auto warmup = static_cast<double>(warmupOf(options));
  if (options.has_exponential()) {
    const auto every = static_cast<double>(options.exponential().every());
    const Tensor falls = nn::apply<nn::FloorOp>((step - warmup) / every);
    return base * nn::apply<nn::PowOp>(step.filled(options.exponential().gamma()), falls);
  }
  const plan::Optimizer::Decay* decay = decayOf(options);
  if (!decay) {
    Tensor rate = step.filled(base);
    for (const int64_t at : options.milestones().at()) {
      rate = select(step < static_cast<double>(at), rate, rate * options.milestones().gamma());
    }
    return rate;
  }
  const double length = std::max(1.0, static_cast<double>(decay->steps()) - warmup);
  const Tensor progress = nn::apply<nn::MinimumOp>((step - warmup) / length, step.filled(1));
  const Tensor left = options.has_cosine()
                          ? 0.5 * (1 + nn::apply<nn::CosOp>(progress * std::numbers::pi))
                          : 1 - progress;
  return decay->min_lr() + (left * (base - decay->min_lr()));
}

Tensor learningRate(const plan::Optimizer& options, Tensor step) {
  const auto warmup = static_cast<double>(warmupOf(options));
  const Tensor rate = scheduledRate(options, step);
  if (warmup == 0) return rate;
  return select(step < warmup, step * (baseLearningRate(options) / warmup), rate);
}

class Update {
 public:
  /// `step` is this step's number, from 1.
  Update(const plan::Optimizer& options, Tensor rate, Tensor step)
      : options_(options), adam_(adamOf(options)), builder_(rate.builder()), rate_(rate) {
    if (options.has_sgd()) return;
    const auto correction = [&](double beta) {
      return 1 - nn::apply<nn::PowOp>(step.filled(beta), step);
    };
    if (options.has_adamw()) shrink_ = 1 - (rate * adam_.weightDecay);
    stepSize_ = rate / correction(adam_.beta1);
    varianceScale_ = nn::apply<nn::RsqrtOp>(correction(adam_.beta2));
  }

  void apply(nn::ParameterOp parameter, Tensor gradient) {
    const Tensor next = options_.has_sgd() ? sgd(parameter, gradient) : adam(parameter, gradient);
    builder_.create<nn::AssignOp>(parameter, next);
  }

 private:
  /// State laid out like `parameter` that becomes `kept` times itself plus `added`.
  Tensor accumulate(nn::ParameterOp parameter, StringRef suffix, double kept, Tensor added) {
    const Tensor state = builder_.make<nn::OptimizerStateOp>(parameter.getType(),
                                                             (parameter.getLabel() + suffix).str());
    if (auto sharding = dist::shardingAttrOf(parameter)) dist::setSharding(state, sharding);
    const Tensor next = (state * kept) + added;
    builder_.create<nn::AssignOp>(state, next);
    return next;
  }

  Tensor sgd(nn::ParameterOp parameter, Tensor g) {
    const plan::Optimizer::Sgd& sgd = options_.sgd();
    const Tensor weight = builder_(parameter);
    if (sgd.weight_decay() != 0) g = g + (weight * sgd.weight_decay());
    if (sgd.momentum() != 0) {
      const Tensor velocity = accumulate(parameter, ".velocity_0", sgd.momentum(), g);
      g = sgd.nesterov() ? g + (velocity * sgd.momentum()) : velocity;
    }
    return weight - (g * spreadOver(rate_, g));
  }

  Tensor adam(nn::ParameterOp parameter, Tensor g) {
    const Tensor weight = builder_(parameter);
    if (!shrink_ && adam_.weightDecay != 0) g = g + (weight * adam_.weightDecay);
    const Tensor mean = accumulate(parameter, ".moment1_0", adam_.beta1, g * (1 - adam_.beta1));
    const Tensor variance =
        accumulate(parameter, ".moment2_0", adam_.beta2, g * (1 - adam_.beta2) * g);
    const Tensor root = nn::apply<nn::SqrtOp>(variance);
    const Tensor direction = mean / ((root * spreadOver(varianceScale_, g)) + adam_.eps);
    const Tensor shrunk = shrink_ ? weight * spreadOver(shrink_, g) : weight;
    return shrunk - (direction * spreadOver(stepSize_, g));
  }

  const plan::Optimizer& options_;
  AdamSettings adam_;
  nn::Builder& builder_;
  Tensor rate_;
  Tensor shrink_;
  Tensor stepSize_;
  Tensor varianceScale_;
};

/// Takes the gradients over from the `nn.gradient` ops, laid out like their parameters.
FailureOr<SmallVector<Trained>> takeGradients(Block& body, nn::Builder& builder) {
  SmallVector<Trained> trained;
  for (auto op : llvm::to_vector(body.getOps<nn::GradientOp>())) {
    auto parameter = op.getParameter().getDefiningOp<nn::ParameterOp>();
    for (Operation* user : parameter->getUsers()) {
      auto assign = dyn_cast<nn::AssignOp>(user);
      if (assign && assign.getState() == parameter) {
        return assign.emitOpError("assigns to a parameter that is trained; make it a buffer");
      }
    }
    Value gradient = op.getValue();
    if (auto sharding = dist::shardingAttrOf(parameter)) {
      const StringAttr reason =
          builder.getStringAttr("the optimizer needs the gradient laid out like the parameter");
      const Location named = withFact(op.getLoc(), kNameFact, parameter.getLabelAttr());
      gradient = OpBuilder(op).create<dist::ShardOp>(withFact(named, kReasonFact, reason), gradient,
                                                     sharding);
    }
    trained.push_back({parameter, builder(gradient)});
    op.erase();
  }
  return trained;
}

}  // namespace

LogicalResult attachOptimizer(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  auto requests = body->getOps<nn::MinimizeOp>();
  if (requests.empty()) return success();
  nn::MinimizeOp minimize = *requests.begin();
  const FailureOr<plan::Optimizer> options = optimizerOf(minimize);
  nn::Builder builder(minimize.getLoc(), body->getTerminator());
  const FailureOr<SmallVector<Trained>> trained = takeGradients(*body, builder);
  if (failed(options) || failed(trained)) return failure();
  if (trained->empty()) return minimize.emitOpError("has no gradients; run --differentiate-loss");
  minimize.erase();

  Tensor clip;
  if (options->has_clip_norm()) {
    const Tensor norm = globalNorm(builder, *trained);
    builder.create<nn::MetricOp>("grad_norm", norm.value(), /*training=*/true);
    const Tensor limit = norm.filled(options->clip_norm());
    clip = limit / nn::apply<nn::MaximumOp>(norm, limit);
  }
  const Tensor counter = builder.make<nn::OptimizerStateOp>(
      RankedTensorType::get({}, builder.getI64Type()), kStepCounter);
  builder.create<nn::AssignOp>(counter, counter + 1);
  const Tensor step = convert(counter, builder.getF64Type());
  const Tensor rate = learningRate(*options, step);
  builder.create<nn::MetricOp>("lr", rate.value(), /*training=*/true);

  Update update(*options, rate, step + 1);
  for (auto [parameter, gradient] : *trained) {
    builder.setLoc(parameter.getLoc());
    update.apply(parameter, clip ? gradient * spreadOver(clip, gradient) : gradient);
  }
  return verifyModel(module);
}

}  // namespace meshwright
