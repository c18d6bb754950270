#include "frontend/plan/apply.h"

#include "dialects/nn/random.h"
#include "frontend/paddle/import.h"
#include "frontend/plan/named_values.h"
#include "mlir/Pass/Pass.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/precision/precision.h"
#include "passes/registry.h"
#include "passes/sharding/annotations.h"

namespace meshwright {
namespace {

LogicalResult checkInputs(Block& body, const PlanFile& plan) {
  std::vector<std::string> names;
  std::map<std::string, ArrayRef<int64_t>> shapes;
  for (auto input : body.getOps<nn::InputOp>()) {
    names.push_back(input.getLabel().str());
    shapes[names.back()] = shapeOf(input);
  }
  for (auto [index, input] : llvm::enumerate(plan.message().input())) {
    const Location place = plan.locate("input", static_cast<int>(index));
    const auto shape = shapes.find(input.name());
    if (shape == shapes.end()) {
      return emitError(place) << "the model has no input '" << input.name() << "'"
                              << suggestNames(input.name(), names);
    }
    const Shape given(input.shape().begin(), input.shape().end());
    if (shape->second != ArrayRef(given)) {
      return emitError(place) << "input '" << input.name() << "' has the fixed shape "
                              << listText(shape->second) << ", not " << listText(given)
                              << "; change the model, or remove this entry";
    }
  }
  return success();
}

LogicalResult applySettings(ModuleOp module, const PlanFile& plan) {
  const plan::Plan& message = plan.message();
  if (message.has_memory_gib() && !(message.memory_gib() > 0)) {
    return emitError(plan.locate("memory_gib"), "memory_gib must be above 0");
  }
  if (!message.has_precision()) return success(succeeded(precisionOf(module)));
  const Type precision = precisionNamed(module.getContext(), message.precision());
  if (!precision) {
    return emitError(plan.locate("precision"))
           << "there is no precision \"" << message.precision() << R"("; write "bf16", "f16" or )"
           << R"("f32", or remove `precision` to keep the model's own)";
  }
  module->setAttr(nn::kPrecisionAttr, TypeAttr::get(precision));
  return success();
}

LogicalResult applyPipeline(ModuleOp module, const PlanFile& plan) {
  const plan::Plan& message = plan.message();
  if (!message.has_pipeline() && !module->hasAttr(kPipelineAttr)) return success();
  FailureOr<plan::Pipeline> options = message.pipeline();
  if (message.has_pipeline()) {
    // A model that lies in stages stays in them.
    const FailureOr<plan::Pipeline> own = pipelineOf(module);
    if (failed(own)) return failure();
    if (!options->has_axis() && own->has_axis()) options->set_axis(own->axis());
    const auto locate = [&](StringRef field) { return plan.locateInPipeline(field); };
    if (failed(verifyPipeline(*options, locate))) return failure();
    module->setAttr(kPipelinePlaceAttr, LocationAttr(plan.locate("pipeline")));
  } else if (options = pipelineOf(module); failed(options)) {
    return failure();
  }
  if (message.has_memory_gib() && !options->has_memory_gib()) {
    options->set_memory_gib(message.memory_gib());
  }
  setPipeline(module, *options);
  return success();
}

/// Takes dropout, the batch's statistics and updates of buffers out of a model that only infers.
void applyInference(ModuleOp module, Block& body) {
  if (!module->removeAttr(kInfersByDefaultAttr) || !body.getOps<nn::MinimizeOp>().empty()) return;
  for (Operation* op : opsOf(body)) {
    if (auto dropout = dyn_cast<nn::DropoutOp>(op)) {
      dropout.replaceAllUsesWith(dropout.getInput());
    } else if (auto question = dyn_cast<nn::IsTrainingOp>(op)) {
      question.replaceAllUsesWith(nn::Builder(op).fill(question.getType(), 0).value());
    }
    if (isa<nn::DropoutOp, nn::IsTrainingOp, nn::AssignOp>(op)) op->erase();
  }
}

class ApplyPlanPass final : public PassWrapper<ApplyPlanPass, OperationPass<ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ApplyPlanPass)

  ApplyPlanPass() = default;
  ApplyPlanPass(const ApplyPlanPass& other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "apply-plan"; }
  StringRef getDescription() const override { return "Write a plan into the model"; }

  void getDependentDialects(DialectRegistry& registry) const override {
    compilerDialects().appendTo(registry);
  }

  void runOnOperation() override {
    const FailureOr<PlanFile> plan = PlanFile::read(getContext(), file_);
    if (failed(plan) || failed(applyPlan(getOperation(), *plan))) signalPassFailure();
  }

 private:
  Option<std::string> file_{*this, "file", llvm::cl::desc("The plan; by default an empty one")};
};

}  // namespace

LogicalResult applyPlan(ModuleOp module, const PlanFile& plan) {
  if (plan.message().has_auto_()) {
    return emitError(plan.locate("auto"))
           << "`auto` is no pass; search with dist-compile, and use the plan that it prints";
  }
  if (failed(verifyModel(module))) return failure();
  Block& body = *modelBody(module);
  if (failed(verifyAnnotations(body)) || failed(applyTies(body, plan))) return failure();
  if (failed(applyInit(body, plan))) return failure();
  // Training comes first, because a loss may add an input that a rule then matches.
  if (failed(applySettings(module, plan)) || failed(applyTraining(body, plan)) ||
      failed(checkInputs(body, plan)) || failed(applyPipeline(module, plan)) ||
      failed(applyShardings(module, body, plan)) || failed(applyMemory(module, body, plan))) {
    return failure();
  }
  applyInference(module, body);
  if (plan.message().has_seed()) {
    module->setAttr(nn::kSeedAttr, Builder(module).getI64IntegerAttr(plan.message().seed()));
  }
  // Names have served, and would keep equal ops from being merged.
  for (Operation& op : body) {
    if (Attribute name = op.removeAttr(nn::kNameAttr))
      op.setLoc(withFact(op.getLoc(), kNameFact, name));
  }
  return verifyModel(module);
}

void registerApplyPlanPass() { PassRegistration<ApplyPlanPass>(); }

}  // namespace meshwright
