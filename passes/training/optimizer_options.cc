#include "passes/training/optimizer_options.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "passes/settings.h"

namespace meshwright {

AdamSettings adamOf(const plan::Optimizer& options) {
  const auto read = [](const auto& adam) {
    return AdamSettings{adam.lr(), adam.beta1(), adam.beta2(), adam.eps(), adam.weight_decay()};
  };
  return options.has_adam() ? read(options.adam()) : read(options.adamw());
}

int64_t warmupOf(const plan::Optimizer& options) {
  if (const plan::Optimizer::Decay* decay = decayOf(options)) return decay->warmup();
  if (options.has_exponential()) return options.exponential().warmup();
  return options.has_milestones() ? options.milestones().warmup() : options.constant().warmup();
}

const plan::Optimizer::Decay* decayOf(const plan::Optimizer& options) {
  if (options.has_cosine()) return &options.cosine();
  return options.has_linear() ? &options.linear() : nullptr;
}

double baseLearningRate(const plan::Optimizer& options) {
  return options.has_sgd() ? options.sgd().lr() : adamOf(options).lr;
}

LogicalResult verifyOptimizer(const plan::Optimizer& options, Location place) {
  if (options.method_case() == plan::Optimizer::METHOD_NOT_SET) {
    return emitError(place, "the optimizer has no method; add `adamw { lr: 1e-3 }` or `sgd { }`");
  }
  bool valid = true;
  const auto require = [&](StringRef name, double value, bool holds, StringRef demand) {
    if (holds && std::isfinite(value)) return;
    emitError(place) << "the optimizer's " << name << " is " << absl::StrCat(value)
                     << ", but must be " << demand;
    valid = false;
  };
  const auto notNegative = [&](StringRef name, double value) {
    require(name, value, value >= 0, "at least 0");
  };
  const auto fraction = [&](StringRef name, double value) {
    require(name, value, value >= 0 && value < 1, "at least 0 and below 1");
  };
  const plan::Optimizer::Sgd& sgd = options.sgd();
  const AdamSettings adam = adamOf(options);
  notNegative("lr", baseLearningRate(options));
  notNegative("weight_decay", options.has_sgd() ? sgd.weight_decay() : adam.weightDecay);
  notNegative("momentum", sgd.momentum());
  if (sgd.nesterov())
    require("momentum", sgd.momentum(), sgd.momentum() > 0, "above 0 for nesterov");
  fraction("beta1", adam.beta1);
  fraction("beta2", adam.beta2);
  notNegative("eps", adam.eps);
  if (options.has_clip_norm()) {
    require("clip_norm", options.clip_norm(), options.clip_norm() > 0, "above 0, or left out");
  }
  notNegative("warmup", static_cast<double>(warmupOf(options)));
  for (const double gamma : {options.exponential().gamma(), options.milestones().gamma()}) {
    require("gamma", gamma, gamma > 0, "above 0");
  }
  const int64_t every = options.exponential().every();
  require("every", static_cast<double>(every), every > 0, "above 0");
  for (const int64_t step : options.milestones().at()) {
    notNegative("milestone", static_cast<double>(step));
  }
  if (const plan::Optimizer::Decay* decay = decayOf(options)) {
    notNegative("min_lr", decay->min_lr());
    require("schedule's steps", static_cast<double>(decay->steps()),
            decay->steps() > 0 && decay->steps() >= decay->warmup(),
            "above 0 and at least its warmup, which they include");
  }
  const plan::Optimizer::LossScale& scale = options.loss_scale();
  require("initial loss scale", scale.initial(),
          scale.initial() >= 1e-30 && scale.initial() <= 1e30, "from 1e-30 to 1e30");
  require("loss scale's growth", scale.growth(), scale.growth() >= 1, "at least 1");
  require("loss scale's backoff", scale.backoff(), scale.backoff() > 0 && scale.backoff() <= 1,
          "above 0 and at most 1");
  require("loss scale's interval", static_cast<double>(scale.interval()), scale.interval() > 0,
          "above 0");
  return success(valid);
}

FailureOr<plan::Optimizer> optimizerOf(nn::MinimizeOp op) {
  plan::Optimizer options;
  if (const auto error = parseSettings(op.getOptimizer(), options)) {
    return op.emitOpError() << "cannot read its optimizer: " << *error
                            << " Write it as in a plan, such as \"adamw { lr: 1e-3 }\"";
  }
  if (failed(verifyOptimizer(options, op.getLoc()))) return failure();
  return options;
}

std::string optimizerText(const plan::Optimizer& options) { return settingsText(options); }

}  // namespace meshwright
