#include "frontend/import/built_ops.h"

#include "dialects/limits.h"
#include "dialects/nn/lowering/evaluate.h"
#include "frontend/functions/checks.h"
#include "mlir/IR/Verifier.h"
#include "runtime/support/errors.h"

namespace meshwright {

absl::Status BuiltOps::check() {
  const auto first = lastChecked_ ? std::next(lastChecked_->getIterator()) : body_.begin();
  for (auto op = first; op != body_.end() && outcome_.ok(); ++op) {
    outcome_ = checkOp(*op);
    if (outcome_.ok()) noteIfConstant(*op);
    lastChecked_ = &*op;
  }
  return outcome_;
}

absl::Status BuiltOps::checkOp(Operation& op) {
  if (++ops_ > limits::kMostOps) {
    return invalidInput("with it the model passes the limit of ", limits::kMostOps,
                        " ops; shorten its loops and sequences, which are unrolled");
  }
  if (isa<nn::Derivative>(op) && ++derivatives_ > limits::kMostDerivatives) {
    return invalidInput("with it the model passes the limit of ", limits::kMostDerivatives,
                        " derivatives; ask for those of one output together");
  }
  if (auto list = dyn_cast<nn::ConstantOp>(op); list && lists_.insert(list.getValue()).second) {
    listedNumbers_ += list.getValue().getNumElements();
  }
  if (listedNumbers_ > limits::kMostListedNumbers) {
    return invalidInput("with it the model's constants pass the limit of ",
                        limits::kMostListedNumbers, " numbers; store them as weights");
  }
  std::string fault;
  for (const Value result : op.getResults()) {
    const std::string own = fn::shapeFault(shapeOf(result));
    if (!own.empty()) fault = "the shape " + listText(shapeOf(result)) + " " + own;
  }
  if (fault.empty()) {
    const ScopedDiagnosticHandler capture(op.getContext(),
                                          [&](Diagnostic& error) { fault = error.str(); });
    if (succeeded(verify(&op))) return absl::OkStatus();
  }
  return invalidInput(fault, "; check its inputs' shapes and types");
}

void BuiltOps::noteIfConstant(Operation& op) {
  if (op.getNumResults() != 1 ||
      isa<nn::Source, nn::WatchOp, nn::Derivative, nn::IsTrainingOp, nn::RandomOp, nn::DropoutOp>(
          op)) {
    return;
  }
  int64_t depth = 0;
  for (const Value operand : op.getOperands()) {
    const auto own = depths_.find(operand);
    if (own == depths_.end()) return;
    depth = std::max(depth, own->second + 1);
  }
  depths_[op.getResult(0)] = depth;
}

bool BuiltOps::isConstant(Value tensor) { return check().ok() && depths_.contains(tensor); }

absl::StatusOr<DenseElementsAttr> BuiltOps::evaluate(Value tensor) {
  constexpr std::string_view kRemedy = "; make it a Python number or list in the model";
  const auto notStatic = [&] {
    return invalidInput("must follow from constants and shapes alone, since a program's shapes ",
                        "and control flow are static", kRemedy);
  };
  if (!check().ok()) return withPrefix(outcome_, "cannot be computed: ");
  if (!isConstant(tensor)) return notStatic();
  if (elementsIn(tensor) > limits::kMostEvaluatedElements) {
    return invalidInput("has ", elementsIn(tensor),
                        " elements, and the limit for what is computed ", "while importing is ",
                        limits::kMostEvaluatedElements, kRemedy);
  }
  // Evaluation recurses through the ops.
  if (depths_[tensor] > limits::kDeepestEvaluation) {
    return invalidInput("comes from a chain of ", depths_[tensor], " ops, and the limit for what ",
                        "is computed while importing is ", limits::kDeepestEvaluation, kRemedy);
  }
  if (const DenseElementsAttr known = evaluated_.lookup(tensor)) return known;
  // Large values are mostly read in the hope of simplifying, and must leave enough for the shapes.
  const bool mayBeShape = elementsIn(tensor) <= 2 * limits::kMostDimensions;
  const int64_t total = limits::kMostEvaluationStepsInAll / (mayBeShape ? 1 : 2);
  const int64_t allowed = std::clamp<int64_t>(total - stepsTaken_, 0, limits::kMostEvaluationSteps);
  int64_t left = allowed;
  const DenseElementsAttr elements = nn::evaluateConstant(tensor, left);
  stepsTaken_ += allowed - left;
  if (elements) return evaluated_[tensor] = elements;
  if (left > 0) return notStatic();
  return invalidInput("takes too long to compute while importing: the limit is ",
                      limits::kMostEvaluationSteps, " elements on the way to one value, and ",
                      limits::kMostEvaluationStepsInAll, " in all", kRemedy);
}

}  // namespace meshwright
