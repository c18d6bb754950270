// A plan's `freeze`, `loss` and `optimizer`.
#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/settings.h"
#include "passes/training/optimizer_options.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// As in PyTorch.
constexpr int64_t kIgnoredLabel = -100;

Location fromField(Location place, StringRef field) {
  return withFact(place, kPlanFieldFact, StringAttr::get(place.getContext(), field));
}

bool isFloat(Value value) { return isa<FloatType>(typeOf(value).getElementType()); }

LogicalResult applyFreeze(Block& body, const PlanFile& plan) {
  const NamedValues parameters = NamedValues::parameters(body);
  std::vector<std::string> names = parameters.names();
  llvm::append_range(names, lostParameters(body));
  for (auto [index, pattern] : llvm::enumerate(plan.message().freeze())) {
    const std::vector<std::string> matches = matchNames(pattern, names);
    if (matches.empty()) {
      return emitError(plan.locate("freeze", static_cast<int>(index)))
             << "\"" << pattern << "\" matches no parameter" << suggestNames(pattern, names);
    }
    for (const std::string& name : matches) {
      for (const Value value : parameters.find(name)) {
        value.getDefiningOp<nn::ParameterOp>().setFrozen(true);
      }
    }
  }
  return success();
}

/// Each function returns null after an error.
class LossBuilder {
 public:
  LossBuilder(Block& body, Location place)
      : body_(body),
        builder_(place, body.getTerminator()),
        computed_(NamedValues::computed(body)) {}

  Value build(const plan::Plan::Loss& loss) {
    if (loss.has_cross_entropy()) return crossEntropy(loss.cross_entropy());
    if (loss.has_mse()) return meanSquaredError(loss.mse());
    if (loss.has_output()) return output(loss.output());
    error() << R"(the loss is empty; write loss { output: "loss" }, or cross_entropy or mse)";
    return nullptr;
  }

  Value output(const std::string& name) {
    const Tensor value = floatNamed(name);
    if (!value) return nullptr;
    if (elementsIn(value) == 1) return reshape(value, {});
    error() << "the loss '" << name << "' has shape " << listText(value.shape())
            << "; reduce it to one number in the model, or use cross_entropy or mse";
    return nullptr;
  }

 private:
  InFlightDiagnostic error() { return emitError(builder_.getLoc()); }

  Tensor floatNamed(const std::string& name) {
    const ArrayRef<Value> values = computed_.find(name);
    if (values.empty()) {
      error() << "the model has no output '" << name << "'"
              << suggestNames(name, computed_.names());
    } else if (!isFloat(values[0])) {
      error() << "'" << name << "' is a " << values[0].getType() << ", but a loss needs floats";
    } else {
      return builder_(values[0]);
    }
    return {};
  }

  /// The model's input of that name, or a new one.
  Tensor label(const std::string& name, RankedTensorType type) {
    if (name.empty()) {
      error() << R"(the loss needs a name for its labels in the data, such as label: "y")";
      return {};
    }
    for (auto input : body_.getOps<nn::InputOp>()) {
      if (input.getLabel() != name) continue;
      if (shapeOf(input) == type.getShape() &&
          isFloat(input) == isa<FloatType>(type.getElementType())) {
        return convert(builder_(input), type.getElementType());
      }
      error() << "the loss needs labels of " << type << ", but the input '" << name << "' is a "
              << input.getType() << "; give the labels a name of their own";
      return {};
    }
    return builder_.make<nn::InputOp>(type, name);
  }

  Value meanSquaredError(const plan::Plan::Loss::Supervised& names) {
    const Tensor prediction = floatNamed(names.prediction());
    const Tensor target = prediction ? label(names.label(), prediction.type()) : Tensor();
    if (!target) return nullptr;
    const Tensor difference = prediction - target;
    return mean(difference * difference, range(0, difference.rank()));
  }

  Value crossEntropy(const plan::Plan::Loss::Supervised& names) {
    const Tensor logits = floatNamed(names.prediction());
    if (!logits) return nullptr;
    if (logits.rank() == 0) {
      error() << "'" << names.prediction() << "' is one number, but logits need one for each class";
      return nullptr;
    }
    RankedTensorType tokens = logits.type().clone(logits.shape().drop_back());
    const Tensor labels = label(names.label(), tokens.clone(builder_.getI64Type()));
    if (!labels) return nullptr;
    const Tensor losses = builder_.make<nn::CrossEntropyOp>(
        tokens, logits.value(), labels.value(), builder_.getI64IntegerAttr(kIgnoredLabel));
    const Tensor counted = compare(nn::Comparison::Ne, labels, labels.filled(kIgnoredLabel));
    const Shape dims = range(0, labels.rank());
    const Tensor total = sum(losses, dims);
    return total / sum(convert(counted, logits.elementType()), dims);
  }

  Block& body_;
  nn::Builder builder_;
  NamedValues computed_;
};

/// Null if there is none and none is needed.
FailureOr<Value> findLoss(Block& body, const PlanFile& plan) {
  const bool trains = plan.message().has_optimizer();
  const Location place =
      fromField(plan.locate(plan.message().has_loss() ? "loss" : "optimizer"), "loss");
  Value loss;
  if (plan.message().has_loss()) {
    loss = LossBuilder(body, place).build(plan.message().loss());
    if (!loss) return failure();
    return loss;
  }
  for (auto minimize : body.getOps<nn::MinimizeOp>()) return Value(minimize.getLoss());
  for (auto metric : body.getOps<nn::MetricOp>()) {
    if (metric.getLabel() == kLossMetric) return Value(metric.getValue());
  }
  std::vector<std::string> scalars;
  for (auto output : body.getOps<nn::OutputOp>()) {
    if (isFloat(output.getValue()) && elementsIn(output.getValue()) == 1) {
      scalars.push_back(output.getLabel().str());
    }
  }
  if (const auto name = defaultLoss(scalars, trains)) return LossBuilder(body, place).output(*name);
  if (!trains) return loss;
  return emitError(place) << R"(the optimizer needs a loss; add loss { output: "NAME" }, or )"
                          << R"(loss { cross_entropy { prediction: "NAME" label: "y" } })";
}

}  // namespace

std::optional<std::string> defaultLoss(ArrayRef<std::string> scalarOutputs, bool trains) {
  if (llvm::is_contained(scalarOutputs, kLossMetric)) return kLossMetric.str();
  return trains && scalarOutputs.size() == 1 ? std::optional(scalarOutputs[0]) : std::nullopt;
}

LogicalResult applyTraining(Block& body, const PlanFile& plan) {
  if (failed(applyFreeze(body, plan)) || failed(applyLost(body, plan))) return failure();
  const FailureOr<Value> loss = findLoss(body, plan);
  if (failed(loss) || !*loss) return loss;

  // What the plan says replaces what the model says.
  const plan::Plan& message = plan.message();
  nn::Builder builder(loss->getLoc(), body.getTerminator());
  for (auto metric : llvm::to_vector(body.getOps<nn::MetricOp>())) {
    if (metric.getLabel() != kLossMetric) continue;
    if (!message.has_loss() && metric.getValue() != *loss) {
      return metric.emitOpError("is named \"loss\", but is not what is minimized; rename it");
    }
    metric.erase();
  }
  builder.create<nn::MetricOp>(kLossMetric, *loss);
  for (auto minimize : llvm::to_vector(body.getOps<nn::MinimizeOp>())) {
    if (message.has_optimizer()) {
      minimize.erase();
    } else if (message.has_loss()) {
      minimize->moveBefore(body.getTerminator());
      minimize.getLossMutable().set(*loss);
    }
  }
  if (!message.has_optimizer()) return success();
  builder.setLoc(fromField(plan.locate("optimizer"), "optimizer"));
  builder.create<nn::MinimizeOp>(*loss, optimizerText(message.optimizer()));
  return verifyOptimizer(message.optimizer(), builder.getLoc());
}

}  // namespace meshwright
