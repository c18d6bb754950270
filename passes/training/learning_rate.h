// The learning rate's schedule, as ops on a float64 scalar.
#pragma once

#include "passes/training/optimizer_options.h"

namespace meshwright {

/// `step` counts from 0.
nn::Tensor learningRate(const plan::Optimizer& options, nn::Tensor step);

}  // namespace meshwright
