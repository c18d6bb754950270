#include "frontend/functions/losses.h"

#include "frontend/functions/activations.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/functions/maths.h"
#include "frontend/functions/shapes.h"

namespace meshwright::fn {
namespace {

// PyTorch's limits in a binary cross entropy: of a logarithm, and of its slope's denominator.
constexpr double kLowestLogarithm = -100;
constexpr double kLeastVariance = 1e-12F;

Tensor reduced(Tensor losses, LossReduction reduction) {
  if (reduction == LossReduction::None) return losses;
  const Shape all = range(0, losses.rank());
  if (reduction == LossReduction::Mean) return mean(losses, all);
  if (reduction == LossReduction::Sum || all.empty()) return sum(losses, all);
  return sum(losses, all) / static_cast<double>(losses.shape()[0]);
}

Result weighted(Tensor losses, Tensor weight) {
  if (!weight) return losses;
  MW_TRY(weight, stretch(convert(weight, losses.elementType()), losses.shape()));
  return losses * weight;
}

Result pairLoss(Tensor input, Tensor target, Tensor weight, LossReduction reduction,
                function_ref<Result(Tensor, Tensor)> formula) {
  MW_TRY(const Tensors alike, broadcastTogether(promoteTogether({asFloat(input), target})));
  MW_TRY(Tensor losses, formula(alike[0], alike[1]));
  MW_TRY(losses, weighted(losses, weight));
  return reduced(losses, reduction);
}

Tensor huber(Tensor error, double delta) {
  const Tensor size = apply<AbsOp>(error);
  return select(size < delta, error * error * 0.5, (size - delta * 0.5) * delta);
}

Tensor bernoulliLoss(Tensor p, Tensor target) {
  const auto loss = [&](Tensor logYes, Tensor logNo) {
    return (target - 1) * logNo - target * logYes;
  };
  const auto limited = [](Tensor x) { return select(x < kLowestLogarithm, kLowestLogarithm, x); };
  const Tensor isCertain = p * (1 - p) < kLeastVariance;
  const Tensor inside = select(isCertain, 0.5, p);
  // At the ends the value and the slope are limited separately.
  const Tensor fixed = apply<StopGradientOp>(p);
  const Tensor atEnd = loss(limited(apply<LogOp>(fixed)), limited(apply<Log1pOp>(-fixed))) +
                       (p - fixed) * (fixed - target) / kLeastVariance;
  return select(isCertain, atEnd, loss(apply<LogOp>(inside), apply<Log1pOp>(-inside)));
}

/// A loss over classes, with the classes last and the options checked.
class ClassLoss {
 public:
  static FailureOr<ClassLoss> of(Tensor scores, const ClassLossOptions& options) {
    if (failed(checkFloat(scores, "the scores"))) return failure();
    MW_TRY(const int64_t dim, dimOf(scores, options.classAxis.value_or(scores.rank() > 1 ? 1 : 0)));
    if (options.weight && options.weight.shape() != scores.shape().slice(dim, 1)) {
      return refuse(scores, "weights of shape {0} do not fit {1} classes",
                    listText(options.weight.shape()), scores.shape()[dim]);
    }
    if (!(options.labelSmoothing >= 0 && options.labelSmoothing <= 1)) {
      return refuse(scores, "label smoothing must be from 0 to 1, not {0}", options.labelSmoothing);
    }
    return ClassLoss(scores, dim, options);
  }

  /// `areLogits` says whether the scores still need a log-softmax.
  Result ofLabels(Tensor labels, bool areLogits) const {
    MW_TRY(labels, asIndices(labels, "the labels"));
    if (labels.shape() != scores_.shape().drop_back() || scores_.shape().back() == 0) {
      return misfit(labels);
    }
    Builder& builder = labels.builder();
    const IntegerAttr ignore =
        options_.ignoreIndex ? builder.getI64IntegerAttr(*options_.ignoreIndex) : nullptr;
    const Tensor isIgnored =
        ignore ? equal(labels, builder.fill(labels.shape(), ignore)) : Tensor();
    const auto counted = [&](Tensor x) { return ignore ? select(isIgnored, 0, x) : x; };

    Tensor losses = areLogits ? builder.make<CrossEntropyOp>(scores_.type().clone(labels.shape()),
                                                             scores_, labels, ignore)
                              : counted(-gather(scores_, counted(labels), last(), last()));
    const Tensor weights = weight_ ? gather(weight_, counted(labels), 0) : losses.filled(1);
    if (weight_) losses = losses * weights;
    if (const double smoothing = options_.labelSmoothing; smoothing != 0) {
      const Tensor uniform = counted(-mean(weightedLogarithms(areLogits), last())) * smoothing;
      losses = losses * (1 - smoothing) + uniform;
    }
    if (options_.reduction != LossReduction::Mean || (!weight_ && !ignore)) {
      return reduced(losses, options_.reduction);
    }
    const Tensor total = reduced(losses, LossReduction::Sum);
    return total / reduced(counted(weights), LossReduction::Sum);
  }

  Result ofProbabilities(Tensor target) const {
    if (target.shape() != given_) return misfit(target);
    target = moveDim(convert(target, scores_.elementType()), dim_, last());
    if (const double smoothing = options_.labelSmoothing; smoothing != 0) {
      target = target * (1 - smoothing) + smoothing / static_cast<double>(given_[dim_]);
    }
    return reduced(-sum(weightedLogarithms(true) * target, last()), options_.reduction);
  }

 private:
  ClassLoss(Tensor scores, int64_t dim, const ClassLossOptions& options)
      : given_(scores.shape()),
        dim_(dim),
        scores_(moveDim(scores, dim, scores.rank() - 1)),
        weight_(options.weight ? convert(options.weight, scores.elementType()) : Tensor()),
        options_(options) {}

  int64_t last() const { return scores_.rank() - 1; }

  Tensor weightedLogarithms(bool areLogits) const {
    const Tensor logarithms =
        areLogits ? scores_.builder().make<LogSoftmaxOp>(scores_.value(), last()) : scores_;
    return weight_ ? logarithms * broadcastTo(weight_, scores_.shape()) : logarithms;
  }

  LogicalResult misfit(Tensor target) const {
    return refuse(target,
                  "{0} of shape {1} do not fit scores of shape {2}, with classes in dimension {3}",
                  isFloat(target) ? "probabilities" : "labels", listText(target.shape()),
                  listText(given_), dim_);
  }

  ArrayRef<int64_t> given_;
  int64_t dim_;
  Tensor scores_;
  Tensor weight_;
  ClassLossOptions options_;
};

}  // namespace

FailureOr<LossReduction> lossReduction(Tensor x, StringRef name) {
  if (name == "none") return LossReduction::None;
  if (name == "sum") return LossReduction::Sum;
  if (name == "mean") return LossReduction::Mean;
  if (name == "batchmean") return LossReduction::BatchMean;
  return refuse(x, "the reduction '{0}' is not one of none, sum, mean and batchmean", name);
}

Result mseLoss(Tensor input, Tensor target, LossReduction reduction) {
  return pairLoss(input, target, {}, reduction, [](Tensor x, Tensor y) {
    const Tensor error = x - y;
    return error * error;
  });
}

Result l1Loss(Tensor input, Tensor target, LossReduction reduction) {
  return pairLoss(input, target, {}, reduction,
                  [](Tensor x, Tensor y) { return apply<AbsOp>(x - y); });
}

Result smoothL1Loss(Tensor input, Tensor target, double beta, LossReduction reduction) {
  if (beta == 0) return l1Loss(input, target, reduction);
  if (!(beta > 0)) return refuse(input, "beta must be at least 0, not {0}", beta);
  return pairLoss(input, target, {}, reduction,
                  [&](Tensor x, Tensor y) { return huber(x - y, beta) / beta; });
}

Result huberLoss(Tensor input, Tensor target, double delta, LossReduction reduction) {
  if (!(delta > 0)) return refuse(input, "delta must be positive, not {0}", delta);
  return pairLoss(input, target, {}, reduction,
                  [&](Tensor x, Tensor y) { return huber(x - y, delta); });
}

Result binaryCrossEntropy(Tensor probabilities, Tensor target, Tensor weight,
                          LossReduction reduction) {
  return pairLoss(probabilities, target, weight, reduction, bernoulliLoss);
}

Result binaryCrossEntropyWithLogits(Tensor logits, Tensor target, Tensor weight,
                                    Tensor positiveWeight, LossReduction reduction) {
  return pairLoss(logits, target, weight, reduction, [&](Tensor x, Tensor y) -> Result {
    MW_TRY(const Tensor ofPositives, weighted(y * softplus(-x), positiveWeight));
    return ofPositives + (1 - y) * softplus(x);
  });
}

Result klDivergence(Tensor input, Tensor target, bool logTarget, LossReduction reduction) {
  return pairLoss(input, target, {}, reduction, [&](Tensor x, Tensor y) {
    if (logTarget) return apply<ExpOp>(y) * (y - x);
    const Tensor negativeEntropy = xLogY(y, y);
    return negativeEntropy - y * x;
  });
}

Result crossEntropy(Tensor logits, Tensor target, const ClassLossOptions& options) {
  MW_TRY(const ClassLoss loss, ClassLoss::of(logits, options));
  return isFloat(target) ? loss.ofProbabilities(target) : loss.ofLabels(target, /*areLogits=*/true);
}

Result nllLoss(Tensor logProbabilities, Tensor labels, const ClassLossOptions& options) {
  MW_TRY(const ClassLoss loss, ClassLoss::of(logProbabilities, options));
  return loss.ofLabels(labels, /*areLogits=*/false);
}

}  // namespace meshwright::fn
