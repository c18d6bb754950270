// The optimizer's settings, as a plan and `nn.minimize` give them.
#pragma once

#include "dialects/nn/ops.h"
#include "passes/training/optimizer.pb.h"

namespace meshwright {

/// What Adam and AdamW have in common.
struct AdamSettings {
  double lr, beta1, beta2, eps, weightDecay;
};

AdamSettings adamOf(const plan::Optimizer& options);
int64_t warmupOf(const plan::Optimizer& options);
/// Null unless the schedule is `cosine` or `linear`.
const plan::Optimizer::Decay* decayOf(const plan::Optimizer& options);
double baseLearningRate(const plan::Optimizer& options);

LogicalResult verifyOptimizer(const plan::Optimizer& options, Location place);
FailureOr<plan::Optimizer> optimizerOf(nn::MinimizeOp op);

/// The text that `optimizerOf` reads.
std::string optimizerText(const plan::Optimizer& options);

}  // namespace meshwright
