// Asks for derivatives. Callers pass operands that fit, and verify what is built.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

struct DerivativeOptions {
  bool createGraph = true;
  bool allowUnused = false;
  int64_t batchDims = 0;  // For jacobian, hessian and laplacian.
};

/// A null `seed` is ones.
SmallVector<Tensor> grad(Tensor output, ArrayRef<Tensor> inputs, Tensor seed = {},
                         const DerivativeOptions& options = {});
Tensor jvp(Tensor output, ArrayRef<Tensor> inputs, ArrayRef<Tensor> tangents,
           const DerivativeOptions& options = {});
Tensor jacobian(Tensor output, Tensor input, const DerivativeOptions& options = {});
/// [batch..., output..., input..., input...].
Tensor hessian(Tensor output, Tensor input, const DerivativeOptions& options = {});
/// The Hessian of the sum of `output` times `vectors`, forward over reverse.
SmallVector<Tensor> hvp(Tensor output, ArrayRef<Tensor> inputs, ArrayRef<Tensor> vectors,
                        const DerivativeOptions& options = {});
Tensor laplacian(Tensor output, Tensor input, const DerivativeOptions& options = {});

/// Whether a gradient can flow through `op` to its float operands.
bool passesGradients(Operation* op);
/// Fails, with an error at `request`, if its output does not depend on one of its variables.
LogicalResult verifyDependence(Derivative request);

}  // namespace meshwright::nn
