// Asks for the gradient of each parameter that `nn.minimize` trains.
#include "dialects/nn/derivatives.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/training/loss_scale.h"

namespace meshwright {
namespace {

/// As in PyTorch, a parameter that the loss does not reach gets no update, not even weight decay.
SmallVector<Value> trainedParameters(Block& body, Value loss) {
  DenseSet<Value> reached{loss};
  for (Operation& op : llvm::reverse(body)) {
    const bool isReached =
        llvm::any_of(op.getResults(), [&](Value result) { return reached.contains(result); });
    if (!isReached || !nn::passesGradients(&op)) continue;
    for (const Value operand : op.getOperands()) {
      if (isFloatTensor(operand)) reached.insert(operand);
    }
  }
  SmallVector<Value> trained;
  for (auto parameter : body.getOps<nn::ParameterOp>()) {
    if (!parameter.getFrozen() && reached.contains(parameter)) trained.push_back(parameter);
  }
  return trained;
}

}  // namespace

LogicalResult differentiateLoss(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  auto requests = llvm::to_vector(body->getOps<nn::MinimizeOp>());
  if (requests.size() > 1) return requests[1].emitOpError("repeats; minimize the losses' sum");
  if (requests.empty() || !body->getOps<nn::GradientOp>().empty()) return success();

  nn::MinimizeOp minimize = requests[0];
  const SmallVector<Value> trained = trainedParameters(*body, minimize.getLoss());
  if (trained.empty()) {
    return emitError(minimize.getLoc())
           << "there is nothing to train: the loss depends on no parameter that is not frozen, or "
           << "does only through stop_gradient or a derivative taken with create_graph false; "
           << "freeze less, let the gradient through, or leave the optimizer out";
  }
  nn::Builder builder(minimize);
  if (llvm::none_of(body->getOps<nn::MetricOp>(),
                    [](nn::MetricOp metric) { return metric.getLabel() == kLossMetric; })) {
    builder.create<nn::MetricOp>(kLossMetric, minimize.getLoss());
  }
  const auto variables = llvm::map_to_vector(trained, [&](Value each) { return builder(each); });
  const FailureOr<plan::Optimizer> options = optimizerOf(minimize);
  if (failed(options)) return failure();
  const nn::Tensor loss = builder(minimize.getLoss());
  nn::Tensor seed;
  if (const auto scaling = lossScaleOf(*body, *options)) {
    seed = convert(presentLossScale(builder, *scaling), loss.elementType());
  }
  const auto gradients = nn::grad(loss, variables, seed);
  for (auto [parameter, gradient] : llvm::zip_equal(trained, gradients)) {
    builder.setLoc(parameter.getLoc());
    builder.create<nn::GradientOp>(parameter, gradient.value());
  }
  return success();
}

}  // namespace meshwright
