// Appends clipping, the learning rate's schedule and the update to the step, as ordinary ops.
#include <map>

#include "dialects/dist/bucket.h"
#include "dialects/nn/precision.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/training/history.h"
#include "passes/training/learning_rate.h"
#include "passes/training/loss_scale.h"
#include "passes/training/storage.h"
#include "passes/training/update.h"
#include "passes/update/factors.h"

namespace meshwright {
namespace {

using nn::Tensor;

constexpr StringLiteral kStepCounter = "optimizer.step";
constexpr StringLiteral kOwnStepsSuffix = ".step_0";

struct Trained {
  nn::ParameterOp parameter;
  Value gradient;
  std::optional<update::Factors> factors;  // If its norm is to be taken from them.
};

Tensor globalNorm(nn::Builder& builder, ArrayRef<Trained> trained) {
  // Sums that are partial over the same axes are added before they are reduced, all at once.
  std::map<std::tuple<size_t, dist::Axes, unsigned>, Tensor> totals;
  DenseMap<dist::MeshAttr, size_t> meshNumbers;
  for (auto [parameter, value, factors] : trained) {
    const Tensor gradient = builder(value);
    dist::Axes axes;
    size_t mesh = 0;
    if (const dist::ShardingAttr part = partOf(parameter)) {
      axes = dist::Sharding::from(part, gradient.shape()).splitAxes();
      mesh = meshNumbers.try_emplace(part.getMesh(), meshNumbers.size()).first->second;
    }
    const Tensor squares = factors ? factors->squaredNorm(builder)
                                   : sum(gradient * gradient, range(0, gradient.rank()));
    Tensor& total = totals[{mesh, axes, squares.elementType().getIntOrFloatBitWidth()}];
    total = total ? total + squares : squares;
  }
  Tensor all;
  for (const Tensor total : llvm::make_second_range(totals)) {
    const Tensor wide = convert(total, builder.getF64Type());
    all = all ? all + wide : wide;
  }
  if (llvm::any_of(trained, [](const Trained& each) { return each.factors.has_value(); })) {
    all = nn::apply<nn::MaximumOp>(all, all.filled(0));
  }
  return nn::apply<nn::SqrtOp>(all);
}

/// Takes the gradients over from the `nn.gradient` ops, laid out like their optimizer state.
FailureOr<SmallVector<Trained>> takeGradients(Block& body) {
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
    std::optional<update::Factors> factors;
    if (gradient.getDefiningOp()->removeAttr(update::kNormOfFactorsAttr) && partOf(parameter)) {
      factors = update::Factors::of(gradient);
    }
    if (auto sharding = partOf(parameter)) {
      const auto reason = StringAttr::get(
          op.getContext(), "the optimizer needs the gradient laid out like the parameter");
      const Location named = withFact(op.getLoc(), kNameFact, parameter.getLabelAttr());
      gradient = OpBuilder(op).create<dist::ShardOp>(withFact(named, kReasonFact, reason), gradient,
                                                     sharding);
    }
    trained.push_back({parameter, gradient, factors});
    op.erase();
  }
  return trained;
}

void narrowParameters(Block& body, MutableArrayRef<Trained> trained) {
  for (Trained& each : trained) each.parameter = narrowParameter(each.parameter);
  for (auto parameter : llvm::to_vector(body.getOps<nn::ParameterOp>())) narrowParameter(parameter);
}

/// The labels of the parameter, or of the bucket's members, that have the attribute.
SmallVector<StringRef> labelsMarked(nn::ParameterOp parameter, StringRef attribute) {
  SmallVector<StringRef> labels;
  if (parameter->hasAttr(attribute)) labels.push_back(parameter.getLabel());
  for (const dist::Member& member : dist::membersOf(parameter)) {
    if (!member.attributes.get(attribute)) continue;
    labels.push_back(cast<StringAttr>(member.attributes.get("label")).getValue());
  }
  return labels;
}

SmallVector<nn::ParameterOp> idleParameters(Block& body, ArrayRef<Trained> trained) {
  DenseSet<Operation*> updated;
  for (const Trained& each : trained) updated.insert(each.parameter);
  return llvm::filter_to_vector(body.getOps<nn::ParameterOp>(),
                                [&](nn::ParameterOp each) { return !updated.contains(each); });
}

/// Another step on the same state may train a parameter that this loss does not reach.
void keepMasters(nn::Builder& builder, ArrayRef<nn::ParameterOp> idle) {
  for (nn::ParameterOp parameter : idle) {
    // A bucket is frozen if it has no gradient.
    const bool isTrainable =
        !parameter.getFrozen() || !labelsMarked(parameter, kKeepsStateAttr).empty() ||
        llvm::any_of(dist::membersOf(parameter), [&](const dist::Member& member) {
          return !member.attributes.get(parameter.getFrozenAttrName());
        });
    if (isTrainable && nn::isHalf(parameter.getResult())) declareMasterOf(builder, parameter);
  }
}

Tensor declareCounter(nn::Builder& builder, const Twine& label) {
  return builder.make<nn::OptimizerStateOp>(RankedTensorType::get({}, builder.getI64Type()),
                                            label.str());
}

/// How many steps were made before this one, as a float64.
Tensor stepsBefore(nn::Builder& builder, const Twine& label, Tensor proceeds) {
  const Tensor counter = declareCounter(builder, label);
  builder.create<nn::AssignOp>(counter,
                               proceeds ? select(proceeds, counter + 1, counter) : counter + 1);
  return convert(counter, builder.getF64Type());
}

void countOwnSteps(nn::Builder& builder, ArrayRef<Trained> trained, ArrayRef<nn::ParameterOp> idle,
                   Tensor proceeds, Update& update) {
  for (const nn::ParameterOp parameter : idle) {
    for (const StringRef label : labelsMarked(parameter, kKeepsStateAttr)) {
      declareCounter(builder, label + kOwnStepsSuffix);
    }
  }
  for (const Trained& each : trained) {
    for (const StringRef label : labelsMarked(each.parameter, kOwnStepsAttr)) {
      update.countAlone(each.parameter,
                        stepsBefore(builder, label + kOwnStepsSuffix, proceeds) + 1);
    }
  }
}

/// What all gradients are multiplied by, and whether the step is made. Either may be null.
struct Correction {
  Tensor factor;
  Tensor proceeds;
};

// One element that is not finite spoils the norm, so all ranks agree on an overflow by reducing it.
Correction correctionFor(nn::Builder& builder, const plan::Optimizer& options,
                         const std::optional<plan::Optimizer::LossScale>& scaling,
                         ArrayRef<Trained> trained) {
  Correction correction;
  if (!scaling && !options.has_clip_norm()) return correction;
  Tensor norm = globalNorm(builder, trained);
  if (scaling) {
    const Tensor scale = presentLossScale(builder, *scaling);
    correction = {1 / convert(scale, builder.getF64Type()),
                  norm < std::numeric_limits<double>::infinity()};
    updateLossScale(*scaling, scale, correction.proceeds);
    norm = norm * correction.factor;
  }
  if (!options.has_clip_norm()) return correction;
  builder.create<nn::MetricOp>("grad_norm", norm.value(), /*training=*/true);
  const Tensor limit = norm.filled(options.clip_norm());
  const Tensor clip = limit / nn::apply<nn::MaximumOp>(norm, limit);
  correction.factor = scaling ? clip * correction.factor : clip;
  return correction;
}

}  // namespace

LogicalResult attachOptimizer(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  auto requests = body->getOps<nn::MinimizeOp>();
  if (requests.empty()) {
    if (body->getOps<nn::GradientOp>().empty()) narrowParameters(*body, {});
    return success();
  }
  nn::MinimizeOp minimize = *requests.begin();
  const FailureOr<plan::Optimizer> options = optimizerOf(minimize);
  nn::Builder builder(minimize.getLoc(), body->getTerminator());
  FailureOr<SmallVector<Trained>> trained = takeGradients(*body);
  if (failed(options) || failed(trained)) return failure();
  if (trained->empty()) return minimize.emitOpError("has no gradients; run --differentiate-loss");
  minimize.erase();
  const std::optional<plan::Optimizer::LossScale> scaling = lossScaleOf(*body, *options);
  narrowParameters(*body, *trained);
  const SmallVector<nn::ParameterOp> idle = idleParameters(*body, *trained);
  if (options->master_weights()) keepMasters(builder, idle);
  if (scaling) keepBuffersFinite(*body);

  const auto [factor, proceeds] = correctionFor(builder, *options, scaling, *trained);
  const Tensor step = stepsBefore(builder, kStepCounter, proceeds);
  const Tensor rate = learningRate(*options, step);
  builder.create<nn::MetricOp>("lr", rate.value(), /*training=*/true);

  Update update(*options, rate, step + 1, proceeds);
  for (const nn::ParameterOp parameter : idle) {
    if (!labelsMarked(parameter, kKeepsStateAttr).empty()) update.keepState(parameter);
  }
  if (!options->has_sgd()) countOwnSteps(builder, *trained, idle, proceeds, update);
  for (Trained& each : *trained) {
    builder.setLoc(each.parameter.getLoc());
    const Tensor gradient = builder(each.gradient);
    update.apply(each.parameter, factor ? gradient * spreadOver(factor, gradient) : gradient);
  }
  return verifyLabelsAndSizes(*body);
}

}  // namespace meshwright
