// Losses, as PyTorch defines them. A null weight is left out.
#pragma once

#include "frontend/functions/checks.h"

namespace meshwright::fn {

enum class LossReduction { None, Sum, Mean, BatchMean };
/// From "none", "sum", "mean" or "batchmean". `x` only gives the error its place.
FailureOr<LossReduction> lossReduction(Tensor x, StringRef name);

Result mseLoss(Tensor input, Tensor target, LossReduction reduction);
Result l1Loss(Tensor input, Tensor target, LossReduction reduction);
Result smoothL1Loss(Tensor input, Tensor target, double beta, LossReduction reduction);
Result huberLoss(Tensor input, Tensor target, double delta, LossReduction reduction);

Result binaryCrossEntropy(Tensor probabilities, Tensor target, Tensor weight,
                          LossReduction reduction);
Result binaryCrossEntropyWithLogits(Tensor logits, Tensor target, Tensor weight,
                                    Tensor positiveWeight, LossReduction reduction);
/// `input` holds logarithms, as does `target` with `logTarget`.
Result klDivergence(Tensor input, Tensor target, bool logTarget, LossReduction reduction);

struct ClassLossOptions {
  /// One for each class.
  Tensor weight;
  std::optional<int64_t> ignoreIndex;
  double labelSmoothing = 0;
  LossReduction reduction = LossReduction::Mean;
  /// Where the scores have their classes. By default 1, or 0 in a vector.
  std::optional<int64_t> classAxis;
};

// Neither needs the classes in one place, so the scores may be split along them.
/// `target` is labels, or probabilities of the logits' shape.
Result crossEntropy(Tensor logits, Tensor target, const ClassLossOptions& options = {});
Result nllLoss(Tensor logProbabilities, Tensor labels, const ClassLossOptions& options = {});

}  // namespace meshwright::fn
