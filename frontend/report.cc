#include "frontend/report.h"

#include <numeric>

#include "dialects/exec/ops.h"
#include "frontend/plan/apply.h"
#include "llvm/Support/JSON.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/zero/options.h"
#include "runtime/program/data_type.h"
#include "runtime/program/layout.h"

namespace meshwright {
namespace {

namespace json = llvm::json;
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

/// Has a rule for each input, parameter and buffer, in place of the patterns that matched them.
plan::Plan completePlan(ModuleOp lowered, plan::Plan plan) {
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
    *plan.mutable_shard() = rules;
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

/// A line for each top-level field.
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

/// What each member of `group` sends: by a ring, or straight to each peer.
std::vector<int64_t> sentBytes(const program::Start& start, const program::GroupSet::Group& group) {
  const int64_t width = byteWidth(start.type());
  const int count = group.ranks_size();
  const auto source = static_cast<int64_t>(start.source().bytes());
  std::vector<int64_t> sent(count);
  for (const program::Piece& piece : group.pieces()) {
    if (piece.sender() != piece.receiver()) sent[piece.sender()] += piece.count() * width;
  }
  for (int member = 0; member < count; ++member) {
    if (start.kind() == program::Start::ALL_REDUCE) {
      sent[member] = 2 * source * (count - 1) / count;
    } else if (start.kind() == program::Start::ALL_GATHER) {
      sent[member] = source * (count - 1);
    } else if (start.kind() == program::Start::REDUCE_SCATTER) {
      sent[member] = source - (start.counts(member) * width);
    } else if (start.kind() == program::Start::ALL_TO_ALL) {
      sent[member] = source - (start.counts((member * count) + member) * width);
    }
  }
  return sent;
}

/// The most that one of the class's ranks sends in a step.
int64_t mostSentBytes(const program::Program& program, const program::RankClass& ranks) {
  std::vector<int64_t> byRank(program.world_size());  // Right only for those of the class.
  for (const program::TaskCall& call : (ranks.has_train() ? ranks.train() : ranks.eval()).calls()) {
    for (const program::Instruction& instruction : ranks.tasks(call.task()).instructions()) {
      if (!instruction.has_start()) continue;
      for (const auto& group : program.group_sets(instruction.start().group_set()).groups()) {
        const std::vector<int64_t> sent = sentBytes(instruction.start(), group);
        for (auto [rank, bytes] : llvm::zip_equal(group.ranks(), sent)) byRank[rank] += bytes;
      }
    }
  }
  int64_t most = 0;
  for (const int rank : ranks.ranks()) most = std::max(most, byRank[rank]);
  return most;
}

/// Of a block of `elements`, those that fall into the rank's part of their bucket.
IndexRange ownRange(exec::TensorOp op, int64_t elements, int rank) {
  if (!op.getBucket()) return {0, elements};
  const dist::MeshAttr mesh = op.getSharding().getMesh();
  const ArrayRef<int64_t> axes = op.getCutAxesAttr();
  const int64_t member = dist::blockIndex(mesh.getSizes(), {1, {axes.begin(), axes.end()}},
                                          mesh.getCoordinatesOf(rank).value());
  const auto within = [&](int64_t cut) {
    return std::clamp(cut - static_cast<int64_t>(op.getPosition()), int64_t{0}, elements);
  };
  return {within(op.getCutsAttr()[member]), within(op.getCutsAttr()[member + 1])};
}

/// A rank's share of a tensor whose block has `elements`, and of its gradient.
int64_t stateBytes(exec::TensorOp op, int64_t elements, int rank, bool cutsGradients) {
  const int64_t width = byteWidthOf(op.getType().getElementType());
  const int64_t own = ownRange(op, elements, rank).length();
  int64_t bytes = (op.getWhole() ? elements : own) * width;
  if (op.getRole() == Role::Parameter && op.getAssigned()) {
    bytes += (cutsGradients ? own : elements) * std::max<int64_t>(width, sizeof(float));
  }
  return bytes;
}

json::Object describeClass(ModuleOp lowered, const program::Program& program,
                           const program::RankClass& ranks) {
  const int first = ranks.ranks(0);
  const bool cutsGradients = zeroOf(lowered).value_or(plan::Zero()).stage() >= 2;
  Shape states(ranks.ranks_size());
  json::Array parameters;
  for (auto op : lowered.getOps<exec::TensorOp>()) {
    const std::optional<Shape> coordinates = op.getSharding().getMesh().getCoordinatesOf(first);
    const bool isParameter = op.getRole() == Role::Parameter;
    if (!coordinates || (!isParameter && op.getRole() != Role::OptimizerState)) continue;
    const dist::Sharding sharding = dist::Sharding::from(op.getSharding(), op.getType().getShape());
    const Shape local = sharding.localShape(*coordinates);
    for (auto [rank, bytes] : llvm::zip_equal(ranks.ranks(), states)) {
      bytes += stateBytes(op, elementsIn(local), rank, cutsGradients);
    }
    if (!isParameter) continue;
    json::Object entry{{"name", json::fixUTF8(op.getLabel())},
                       {"global_shape", json::Array(sharding.shape)},
                       {"local_shape", json::Array(local)},
                       {"spec", op.getSharding().getDimsText()}};
    if (op.getBucket() && !op.getWhole()) {
      const IndexRange own = ownRange(op, elementsIn(local), first);
      entry["flattened_range"] = json::Array{own.begin, own.end};
    }
    parameters.push_back(std::move(entry));
  }
  return json::Object{{"ranks", json::Array(ranks.ranks())},
                      {"peak_bytes", ranks.arena_bytes()},
                      {"state_bytes", *llvm::max_element(states)},
                      {"sent_bytes", mostSentBytes(program, ranks)},
                      {"parameters", std::move(parameters)}};
}

}  // namespace

std::string jsonReport(ModuleOp lowered, const program::Program& program, const PlanFile& plan) {
  json::Array classes;
  for (const program::RankClass& ranks : program.rank_classes()) {
    classes.push_back(describeClass(lowered, program, ranks));
  }
  auto bubbles = lowered->getAttrOfType<FloatAttr>(exec::kBubbleRateAttr);
  const json::Value report =
      json::Object{{"plan", json::fixUTF8(planText(completePlan(lowered, plan.message())))},
                   {"bubble_rate", bubbles ? bubbles.getValueAsDouble() : 0},
                   {"predicted_step_ms", nullptr},
                   {"rank_classes", std::move(classes)}};
  return llvm::formatv("{0:2}\n", report);
}

}  // namespace meshwright
