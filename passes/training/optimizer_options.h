// The optimizer's settings, as a plan and `nn.minimize` give them.
#pragma once

#include "dialects/nn/ops.h"
#include "passes/training/optimizer.pb.h"

namespace meshwright {

/// Null if the learning rate is constant.
const plan::Optimizer::Decay* decayOf(const plan::Optimizer& options);
double baseLearningRate(const plan::Optimizer& options);

LogicalResult verifyOptimizer(const plan::Optimizer& options, Location place);
FailureOr<plan::Optimizer> optimizerOf(nn::MinimizeOp op);

/// The text that `optimizerOf` reads.
std::string optimizerText(const plan::Optimizer& options);

}  // namespace meshwright
