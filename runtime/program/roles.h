// Groups of the roles that a program's tensors have.
#pragma once

#include "runtime/program/program.pb.h"

namespace meshwright {

// State that the model names.
inline bool isWeight(program::Tensor::Role role) {
  return role == program::Tensor::PARAMETER || role == program::Tensor::BUFFER;
}

// What lasts from one step to the next.
inline bool isState(program::Tensor::Role role) {
  return isWeight(role) || role == program::Tensor::OPTIMIZER_STATE;
}

}  // namespace meshwright
