// Expands nn.grad into ordinary ops. An inner one comes first in the block, so by the time that an
// outer one is reached, it differentiates ordinary ops too.
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

bool isFloat(Value value) { return isa<FloatType>(typeOf(value).getElementType()); }

/// The float values before `grad` that depend on its inputs.
DenseSet<Value> activeValues(nn::GradOp grad) {
  DenseSet<Value> active(grad.getInputs().begin(), grad.getInputs().end());
  for (Operation& op : llvm::make_range(grad->getBlock()->begin(), grad->getIterator())) {
    if (llvm::none_of(op.getOperands(), [&](Value operand) { return active.contains(operand); })) {
      continue;
    }
    for (const Value result : llvm::make_filter_range(op.getResults(), isFloat)) {
      active.insert(result);
    }
  }
  return active;
}

class ReverseSweep {
 public:
  explicit ReverseSweep(nn::GradOp grad)
      : grad_(grad), builder_(grad), active_(activeValues(grad)) {}

  LogicalResult run() {
    const SmallVector<Operation*> forward = llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(grad_->getBlock()->begin(), grad_->getIterator())));
    const Value output = grad_.getOutput();
    cotangents_[output] =
        grad_.getSeed() ? builder_(grad_.getSeed()) : builder_.fill(typeOf(output), 1);
    for (Operation* op : llvm::reverse(forward)) {
      if (failed(pullBack(op))) return failure();
    }
    builder_.setLoc(grad_.getLoc());
    for (auto [input, gradient] : llvm::zip_equal(grad_.getInputs(), grad_.getGradients())) {
      const nn::Tensor cotangent = cotangents_.lookup(input);
      gradient.replaceAllUsesWith(cotangent ? cotangent : builder_.fill(typeOf(input), 0));
    }
    grad_.erase();
    return success();
  }

 private:
  LogicalResult pullBack(Operation* op) {
    const nn::Tensor g =
        op->getNumResults() == 1 ? cotangents_.lookup(op->getResult(0)) : nn::Tensor();
    if (!g) return success();
    builder_.setLoc(op->getLoc());
    for (OpOperand& operand : op->getOpOperands()) {
      if (!active_.contains(operand.get())) continue;
      auto differentiable = dyn_cast<nn::Differentiable>(op);
      if (!differentiable) {
        InFlightDiagnostic error = op->emitOpError(
            "has no derivative; put nn.stop_gradient before it if no gradient should pass");
        error.attachNote(grad_.getLoc()) << "the gradient is asked for here";
        return error;
      }
      const nn::Tensor share = differentiable.pullback(operand.getOperandNumber(), g);
      nn::Tensor& total = cotangents_[operand.get()];
      if (share) total = total ? total + share : share;
    }
    return success();
  }

  nn::GradOp grad_;
  nn::Builder builder_;
  DenseSet<Value> active_;
  DenseMap<Value, nn::Tensor> cotangents_;  // One that is missing or null is zero.
};

}  // namespace

LogicalResult expandGradients(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  for (const nn::GradOp grad : llvm::to_vector(body->getOps<nn::GradOp>())) {
    if (failed(ReverseSweep(grad).run())) return failure();
  }
  return success();
}

}  // namespace meshwright
