// Recognizes a buffer's update as a running average or a count.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright {

/// `a`, if the new value in training is `a` times the old one, plus a term without it.
std::optional<double> keptShareOf(nn::AssignOp assign);

}  // namespace meshwright
