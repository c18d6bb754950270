// Reduces small gradients together, since a collective costs more than their bytes do.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright::update {

/// Each of `gradients` is a partial sum that is otherwise laid out like its parameter. Those that
/// lie alike share buckets.
void reduceTogether(ArrayRef<nn::GradientOp> gradients);

}  // namespace meshwright::update
