#include "dialects/nn/derivatives.h"

namespace meshwright::nn {
namespace {

/// Whether gradients flow from `value` to each of the values that it depends on.
DenseSet<Value> sourcesOf(Value value) {
  DenseSet<Value> reached;
  SmallVector<Value> pending{value};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    if (!isFloatTensor(next) || !reached.insert(next).second) continue;
    Operation* op = next.getDefiningOp();
    if (!op) op = next.getParentBlock()->getParentOp();
    if (!op || !passesGradients(op)) continue;
    llvm::append_range(pending, op->getOperands());
    // A region may use outer values directly.
    for (Region& region : op->getRegions()) {
      if (!next.getDefiningOp() || region.empty() || region.front().empty()) continue;
      llvm::append_range(pending, region.front().back().getOperands());
    }
  }
  return reached;
}

DerivativeOptions innerOptions(DerivativeOptions options) {
  options.createGraph = true;
  return options;
}

}  // namespace

SmallVector<Tensor> grad(Tensor output, ArrayRef<Tensor> inputs, Tensor seed,
                         const DerivativeOptions& options) {
  Builder& builder = output.builder();
  const auto values = llvm::to_vector_of<Value>(inputs);
  auto op = builder.create<GradOp>(ValueRange(values).getTypes(), output.value(), seed.value(),
                                   values, options.createGraph, options.allowUnused);
  return llvm::map_to_vector(op.getGradients(), [&](Value result) { return builder(result); });
}

Tensor jvp(Tensor output, ArrayRef<Tensor> inputs, ArrayRef<Tensor> tangents,
           const DerivativeOptions& options) {
  return output.builder().make<JvpOp>(
      output.type(), output.value(), llvm::to_vector_of<Value>(inputs),
      llvm::to_vector_of<Value>(tangents), options.createGraph, options.allowUnused);
}

Tensor jacobian(Tensor output, Tensor input, const DerivativeOptions& options) {
  const int64_t samples = std::clamp<int64_t>(options.batchDims, 0, input.rank());
  const Shape shape = joined(output.shape(), input.shape().drop_front(samples));
  return output.builder().make<JacobianOp>(output.type().clone(shape), output.value(),
                                           input.value(), options.batchDims, options.createGraph,
                                           options.allowUnused);
}

Tensor hessian(Tensor output, Tensor input, const DerivativeOptions& options) {
  return jacobian(jacobian(output, input, innerOptions(options)), input, options);
}

SmallVector<Tensor> hvp(Tensor output, ArrayRef<Tensor> inputs, ArrayRef<Tensor> vectors,
                        const DerivativeOptions& options) {
  return llvm::map_to_vector(grad(output, inputs, {}, innerOptions(options)), [&](Tensor gradient) {
    return jvp(gradient, inputs, vectors, options);
  });
}

Tensor laplacian(Tensor output, Tensor input, const DerivativeOptions& options) {
  return output.builder().make<LaplacianOp>(output.type(), output.value(), input.value(),
                                            options.batchDims, options.createGraph,
                                            options.allowUnused);
}

bool passesGradients(Operation* op) {
  if (isa<StopGradientOp>(op)) return false;
  auto createGraph = isa<Derivative>(op) ? op->getAttrOfType<BoolAttr>("create_graph") : nullptr;
  return !createGraph || createGraph.getValue();
}

LogicalResult verifyDependence(Derivative request) {
  if (request->getAttr("allow_unused")) return success();
  const DenseSet<Value> reached = sourcesOf(request.getTarget());
  for (auto [position, variable] : llvm::enumerate(request.getVariables())) {
    if (reached.contains(variable)) continue;
    InFlightDiagnostic error = emitError(request.getLoc()) << "the output does not depend on ";
    if (auto source = variable.getDefiningOp<Source>()) {
      error << "'" << source.getLabel() << "'";
    } else if (request.getVariables().size() > 1) {
      error << "input " << position;
    } else {
      error << "the input";
    }
    error << ", or does only through integers, stop_gradient or a derivative taken with "
          << "create_graph false; differentiate with respect to the very value from which the "
          << "output was computed, or set allow_unused to get zeros";
    error.attachNote(variable.getLoc()) << "the input is made here";
    return error;
  }
  return success();
}

}  // namespace meshwright::nn
