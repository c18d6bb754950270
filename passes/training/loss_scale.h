// The factor by which the loss's gradients are enlarged, so that they fit in float16.
#pragma once

#include "passes/training/optimizer_options.h"

namespace meshwright {

/// The plan's settings, or the defaults if the model is in float16, or else nothing.
std::optional<plan::Optimizer::LossScale> lossScaleOf(Block& body, const plan::Optimizer& options);

/// This step's scale, in float32. It declares the state that holds it, if the model has none yet.
nn::Tensor presentLossScale(nn::Builder& builder, const plan::Optimizer::LossScale& options);

/// Where a step would make an element of a buffer infinite or NaN, it keeps the old one. Otherwise
/// one overflow would spoil a batch norm's statistics for good.
void keepBuffersFinite(Block& body);

/// Reports `scale`, and sets that of the next step. `isFinite` speaks of all gradients.
void updateLossScale(const plan::Optimizer::LossScale& options, nn::Tensor scale,
                     nn::Tensor isFinite);

}  // namespace meshwright
