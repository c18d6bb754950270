#include "frontend/debug/source.h"

#include "frontend/import/mlir_text.h"
#include "frontend/plan/plan_text.h"
#include "passes/model.h"
#include "runtime/program/attachments.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

ModelSnapshot::ModelSnapshot(ModuleOp module) : hasSeveralMeshes_(namedMeshes(module).size() > 1) {
  // A variant gets its state from the running program.
  SmallVector<std::pair<Operation*, Attribute>> values;
  module.walk([&](Operation* op) {
    auto metric = dyn_cast<nn::MetricOp>(op);
    hasOwnLoss_ |= isa<nn::MinimizeOp>(op) || (metric && metric.getLabel() == kLossMetric);
    if (!isa<nn::ParameterOp, nn::BufferOp>(op)) return;
    if (const Attribute init = op->removeAttr("init")) values.emplace_back(op, init);
  });
  llvm::raw_string_ostream stream(text_);
  module.print(stream, OpPrintingFlags().enableDebugInfo());
  for (auto [op, init] : values) op->setAttr("init", init);
}

absl::Status ModelSnapshot::attachTo(TensorSet& weights, ModuleOp lowered,
                                     const plan::Plan& plan) const {
  // A rule in a plan can name only the main mesh.
  plan::Plan complete = completePlan(lowered, plan, /*listsTensors=*/!hasSeveralMeshes_);
  if (hasOwnLoss_ && !plan.has_loss()) complete.clear_loss();
  complete.clear_cluster();
  complete.clear_init();
  complete.clear_without_weights();
  MW_RETURN_IF_ERROR(attach(weights, kModelAttachment, text_));
  return attach(weights, kPlanAttachment, planText(complete));
}

FailureOr<ProgramSource> readSource(MLIRContext& context, const ProgramFile& file) {
  if (!hasAttachment(file, kModelAttachment)) {
    return check(context, invalidInput("the program does not hold its model; compile the model ",
                                       "again, without --no-source"));
  }
  const absl::StatusOr<std::string> modelText = readAttachment(file, kModelAttachment);
  const absl::StatusOr<std::string> planText = readAttachment(file, kPlanAttachment);
  if (failed(check(context, modelText.status())) || failed(check(context, planText.status()))) {
    return failure();
  }
  ImportedModel model{parseMlirText(context, *modelText, "the program's model")};
  FailureOr<PlanFile> plan = PlanFile::parse(context, *planText, "the program's plan");
  if (!model.module || failed(plan)) return failure();
  return ProgramSource{std::move(model), std::move(*plan)};
}

}  // namespace meshwright
