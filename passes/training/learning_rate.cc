#include "passes/training/learning_rate.h"

#include <numbers>

namespace meshwright {
namespace {

using nn::Tensor;

/// The rate once the warm-up is over.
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

}  // namespace

Tensor learningRate(const plan::Optimizer& options, Tensor step) {
  const auto warmup = static_cast<double>(warmupOf(options));
  const Tensor rate = scheduledRate(options, step);
  if (warmup == 0) return rate;
  return select(step < warmup, step * (baseLearningRate(options) / warmup), rate);
}

}  // namespace meshwright
