#include "frontend/plan/plan_text.h"

#include "dialects/exec/ops.h"
#include "frontend/plan/apply.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

using exec::Role;

void spellOutDefaults(plan::Optimizer& optimizer) {
  if (optimizer.has_sgd()) {
    plan::Optimizer::Sgd& sgd = *optimizer.mutable_sgd();
    sgd.set_lr(sgd.lr());
    sgd.set_momentum(sgd.momentum());
    sgd.set_weight_decay(sgd.weight_decay());
    return;
  }
  const auto spellOut = [](auto& adam) {
    adam.set_lr(adam.lr());
    adam.set_beta1(adam.beta1());
    adam.set_beta2(adam.beta2());
    adam.set_eps(adam.eps());
    adam.set_weight_decay(adam.weight_decay());
  };
  optimizer.has_adam() ? spellOut(*optimizer.mutable_adam()) : spellOut(*optimizer.mutable_adamw());
}

/// The module's has the cuts that were chosen.
plan::Pipeline completePipeline(ModuleOp lowered) {
  plan::Pipeline options = pipelineOf(lowered).value_or(plan::Pipeline());
  options.set_micro_batches(options.micro_batches());
  options.set_schedule(std::string(options.schedule()));
  options.set_loss(std::string(options.loss()));
  return options;
}

}  // namespace

plan::Plan completePlan(ModuleOp lowered, plan::Plan plan, bool listsTensors) {
  const dist::MeshAttr mesh = meshOf(lowered);
  google::protobuf::RepeatedPtrField<plan::Plan::Shard> rules;
  std::vector<std::string> sources;
  std::vector<std::string> scalarOutputs;
  for (auto tensor : lowered.getOps<exec::TensorOp>()) {
    const Role role = tensor.getRole();
    if (role == Role::Input || role == Role::Parameter || role == Role::Buffer) {
      plan::Plan::Shard& rule = *rules.Add();
      rule.set_match(sources.emplace_back(tensor.getLabel()));
      rule.set_spec(tensor.getSharding().getDimsText());
    } else if (role == Role::Output && tensor.getType().getNumElements() == 1 &&
               isa<FloatType>(tensor.getType().getElementType())) {
      scalarOutputs.emplace_back(tensor.getLabel());
    }
  }
  for (const plan::Plan::Shard& rule : plan.shard()) {
    if (matchNames(rule.match(), sources).empty()) *rules.Add() = rule;
  }
  if (!mesh.getSizes().empty()) {
    plan.set_mesh(mesh.getText());
    if (listsTensors) *plan.mutable_shard() = rules;
  }
  if (lowered->hasAttr(kPipelineAttr)) *plan.mutable_pipeline() = completePipeline(lowered);
  if (lowered->hasAttr(kZeroAttr)) {
    plan::Zero& zero = *plan.mutable_zero() = zeroOf(lowered).value_or(plan::Zero());
    zero.set_stage(zero.stage());
    zero.set_partition(std::string(zero.partition()));
  }
  if (plan.has_optimizer()) {
    spellOutDefaults(*plan.mutable_optimizer());
    const std::optional<std::string> loss = defaultLoss(scalarOutputs, /*trains=*/true);
    if (!plan.has_loss() && loss) plan.mutable_loss()->set_output(*loss);
  }
  return plan;
}

std::string planText(const plan::Plan& plan) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string nested;
  std::ignore = printer.PrintToString(plan, &nested);
  std::string text;
  for (const StringRef line : llvm::split(StringRef(nested).rtrim(), '\n')) {
    const bool continues = line.starts_with(" ") || line == "}";
    if (!text.empty()) text += continues ? " " : "\n";
    text += line.ltrim();
  }
  return text + "\n";
}

}  // namespace meshwright
