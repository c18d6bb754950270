// The shardings of a model's inner values, which partitioning leaves no trace of.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

struct Activation {
  std::string name;  // Empty if the model gives it none.
  std::string place;
  dist::Sharding sharding;
};

/// What the forward pass computes from the inputs: the last value of each name and place, in the
/// model's order. The module's reshards are lowered, and it is not partitioned yet.
std::vector<Activation> listActivations(ModuleOp module);

}  // namespace meshwright
