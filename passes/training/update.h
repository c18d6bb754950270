// The optimizers' updates of a parameter and of its state.
#pragma once

#include "passes/training/optimizer_options.h"

namespace meshwright {

/// Scalars are float64, as in PyTorch, and are narrowed where they meet a tensor.
nn::Tensor spreadOver(nn::Tensor scalar, nn::Tensor tensor);

class Update {
 public:
  /// `step` is this step's number, from 1. If `proceeds` is given and false, nothing changes.
  Update(const plan::Optimizer& options, nn::Tensor rate, nn::Tensor step, nn::Tensor proceeds);

  /// `gradient` lies as the parameter's optimizer state does.
  void apply(nn::ParameterOp parameter, nn::Tensor gradient);
  /// Has a later `apply` to `parameter` take `step` as its number.
  void countAlone(nn::ParameterOp parameter, nn::Tensor step);
  /// Declares the state of a parameter that this step leaves alone.
  void keepState(nn::ParameterOp parameter);

 private:
  /// Adam's, for a step's number.
  struct BiasCorrection {
    nn::Tensor stepSize;
    nn::Tensor varianceScale;
  };

  BiasCorrection biasCorrectionAt(nn::Tensor step) const;
  nn::Tensor unlessSkipped(nn::Tensor next, nn::Tensor present);
  /// State of `parameter` that becomes `kept` times itself plus `added`.
  nn::Tensor accumulate(nn::ParameterOp parameter, StringRef suffix, double kept, nn::Tensor added);
  nn::Tensor sgd(nn::ParameterOp parameter, nn::Tensor weight, nn::Tensor g);
  nn::Tensor adam(nn::ParameterOp parameter, nn::Tensor weight, nn::Tensor g);

  const plan::Optimizer& options_;
  AdamSettings adam_;
  nn::Builder& builder_;
  nn::Tensor rate_;
  nn::Tensor proceeds_;
  nn::Tensor shrink_;
  BiasCorrection common_;
  DenseMap<Operation*, BiasCorrection> own_;
  /// State that gets no gradient decays to a subnormal number and stays there, and a CPU is slow on
  /// those. So they become 0.
  bool flushes_ = false;
};

}  // namespace meshwright
