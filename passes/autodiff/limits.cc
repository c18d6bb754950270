#include "passes/autodiff/limits.h"

#include "dialects/limits.h"
#include "passes/autodiff/sweep.h"

namespace meshwright {

LogicalResult verifyDerivativeOrders(Block& body) {
  const auto requests = llvm::to_vector(body.getOps<nn::Derivative>());
  if (std::ssize(requests) > limits::kMostDerivatives) {
    return emitError(requests[limits::kMostDerivatives]->getLoc())
           << "the model asks for " << requests.size() << " derivatives, and the limit is "
           << limits::kMostDerivatives << "; ask for many at once, with a Jacobian";
  }
  // Only what lies between a request's variables and its target is differentiated again, so the
  // steps of an inner optimization do not add up.
  DenseMap<Operation*, int64_t> orders;
  for (nn::Derivative request : requests) {
    nn::Builder builder(request);
    const Sweep sweep(builder, opsSince(&body.front(), builder), request.getVariables(),
                      request.getTarget());
    int64_t order = 0;
    for (Operation* op : sweep.ops()) order = std::max(order, orders.lookup(op));
    order += isa<nn::LaplacianOp>(*request) ? 2 : 1;
    orders[request] = order;
    if (order <= limits::kHighestDerivativeOrder) continue;
    return emitError(request.getLoc())
           << "this derivative is of order " << order << ", and the limit is "
           << limits::kHighestDerivativeOrder << ", of which training takes one; let the model "
           << "predict a lower derivative, or stop the gradient of an inner one";
  }
  return success();
}

LogicalResult verifyExpansion(Block& body, Location request) {
  const auto ops = static_cast<int64_t>(body.getOperations().size());
  if (ops <= limits::kMostOps) return success();
  return emitError(request) << "with this derivative the model has " << ops
                            << " ops, and the limit "
                            << "is " << limits::kMostOps
                            << "; lower the order, or shorten the model";
}

}  // namespace meshwright
