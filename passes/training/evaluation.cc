// Adds `@eval`: the step without what only training needs.
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

void answerIsTraining(Block& body, bool isTraining) {
  for (auto question : llvm::to_vector(body.getOps<nn::IsTrainingOp>())) {
    nn::Builder builder(question);
    const Value answer = builder.fill(question.getType(), isTraining ? 1 : 0);
    answer.getDefiningOp()->setDiscardableAttrs(question->getDiscardableAttrDictionary());
    question.getResult().replaceAllUsesWith(answer);
    question.erase();
  }
}

}  // namespace

LogicalResult addEvaluation(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  if (body->getOps<nn::AssignOp>().empty() || module.lookupSymbol(kEvalFunction)) return success();

  auto eval = cast<func::FuncOp>(body->getParentOp()).clone();
  eval.setName(kEvalFunction);
  module.push_back(eval);
  Block& copy = eval.getBody().front();
  answerIsTraining(*body, true);
  answerIsTraining(copy, false);
  for (Operation* op : opsOf(copy)) {
    auto metric = dyn_cast<nn::MetricOp>(op);
    if (isa<nn::AssignOp>(op) || (metric && metric.getTraining())) op->erase();
  }
  eraseDeadOps(copy);
  for (Operation* op : opsOf(copy)) {
    if (isa<nn::Source>(op) && op->use_empty()) op->erase();
  }
  return success();
}

}  // namespace meshwright
