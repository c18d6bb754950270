// Expands requests for derivatives into ordinary ops, an order at a time, so that an outer request
// differentiates ordinary ops too, and simplified ones.
#include "dialects/nn/derivatives.h"
#include "passes/autodiff/directions.h"
#include "passes/autodiff/forward_mode.h"
#include "passes/autodiff/limits.h"
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// Simplification would otherwise merge a variable with an equal value, or look through it.
void watchVariables(nn::Derivative request) {
  for (const size_t position : llvm::seq(request.getVariables().size())) {
    Value variable = request.getVariables()[position];
    if (isa<nn::Source, nn::WatchOp>(variable.getDefiningOp())) continue;
    OpBuilder builder(variable.getContext());
    builder.setInsertionPointAfterValue(variable);
    auto watched = builder.create<nn::WatchOp>(variable.getLoc(), variable);
    variable.replaceAllUsesExcept(watched, watched);
  }
}

/// The requests that depend on no other.
SmallVector<nn::Derivative> innermostRequests(Block& body) {
  SmallVector<nn::Derivative> requests;
  DenseSet<Value> pending;
  for (Operation& op : body) {
    const bool waits = llvm::any_of(op.getOperands(), [&](Value v) { return pending.contains(v); });
    auto request = dyn_cast<nn::Derivative>(op);
    if (waits || request) pending.insert_range(op.getResults());
    if (request && !waits) requests.push_back(request);
  }
  return requests;
}

/// Null results are zeros.
FailureOr<SmallVector<Tensor>> resultsOf(nn::Derivative request, nn::Builder& builder) {
  const Sweep sweep(builder, opsSince(&request->getBlock()->front(), builder),
                    request.getVariables(), request.getTarget());
  if (failed(sweep.verify(request.getLoc()))) return failure();
  Derivatives derivatives;
  if (auto grad = dyn_cast<nn::GradOp>(*request)) {
    const Value output = grad.getOutput();
    derivatives.add(output,
                    grad.getSeed() ? builder(grad.getSeed()) : builder.fill(typeOf(output), 1));
    sweep.pullBack(derivatives);
    return llvm::map_to_vector(grad.getInputs(), [&](Value v) { return derivatives.of(v); });
  }
  if (auto jvp = dyn_cast<nn::JvpOp>(*request)) {
    for (auto [input, tangent] : llvm::zip_equal(jvp.getInputs(), jvp.getTangents())) {
      derivatives.add(input, builder(tangent));
    }
    sweep.pushForward(derivatives);
    return SmallVector<Tensor>{derivatives.of(jvp.getOutput())};
  }
  auto jacobian = dyn_cast<nn::JacobianOp>(*request);
  const FailureOr<Tensor> result =
      jacobian ? buildJacobian(builder, jacobian, sweep)
               : buildLaplacian(builder, cast<nn::LaplacianOp>(*request), sweep);
  if (failed(result)) return failure();
  return SmallVector<Tensor>{*result};
}

LogicalResult expand(nn::Derivative request) {
  nn::Builder builder(request);
  const FailureOr<SmallVector<Tensor>> results = resultsOf(request, builder);
  if (failed(results) || failed(verifyExpansion(*request->getBlock(), request.getLoc()))) {
    return failure();
  }
  for (auto [result, built] : llvm::zip_equal(request->getResults(), *results)) {
    Tensor value = built ? built : builder.fill(typeOf(result), 0);
    if (!nn::passesGradients(request)) value = nn::apply<nn::StopGradientOp>(value);
    result.replaceAllUsesWith(value);
  }
  request.erase();
  return success();
}

bool awaitsDifferentiation(Block& body) {
  return !body.getOps<nn::Derivative>().empty() ||
         (!body.getOps<nn::MinimizeOp>().empty() && body.getOps<nn::GradientOp>().empty());
}

}  // namespace

LogicalResult expandGradients(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body || failed(verifyDerivativeOrders(*body))) return failure();
  for (const nn::Derivative request : body->getOps<nn::Derivative>()) {
    if (failed(nn::verifyDependence(request))) return failure();
  }
  for (const nn::Derivative request : body->getOps<nn::Derivative>()) watchVariables(request);
  if (expandInForwardMode(*body)) {
    eraseDeadOps(*body);
    simplifyModel(module);
  }

  while (!body->getOps<nn::Derivative>().empty()) {
    for (const nn::Derivative request : innermostRequests(*body)) {
      if (failed(expand(request))) return failure();
    }
    eraseDeadOps(*body);
    if (awaitsDifferentiation(*body)) simplifyModel(module);
  }
  for (nn::WatchOp watch : llvm::to_vector(body->getOps<nn::WatchOp>())) {
    watch.replaceAllUsesWith(watch.getInput());
    watch.erase();
  }
  eraseDeadOps(*body);
  return success();
}

}  // namespace meshwright
