#include "passes/pipeline/kept_share.h"

#include "passes/pipeline/baked_counts.h"

namespace meshwright {
namespace {

bool saysTraining(Value condition) {
  auto repeat = condition.getDefiningOp<nn::BroadcastOp>();
  return isa<nn::IsTrainingOp>((repeat ? repeat.getInput() : condition).getDefiningOp());
}

/// For each value that follows from the buffer: nothing unless it is a constant times the buffer,
/// plus something else.
using KeptShares = DenseMap<Value, std::optional<double>>;

std::optional<double> shareInResultOf(Operation* op, const KeptShares& shares) {
  const auto shareIn = [&](unsigned operand) {
    return shares.lookup_or(op->getOperand(operand), 0.0);
  };
  if (isa<nn::Identity, nn::ConvertOp, nn::ReshapeOp>(op)) return shareIn(0);
  if (isa<nn::SelectOp>(op) && saysTraining(op->getOperand(0))) return shareIn(1);
  if (isa<nn::MulOp>(op)) {
    const unsigned other = numberIn(op->getOperand(0)) ? 1 : 0;
    const std::optional<double> factor = numberIn(op->getOperand(1 - other));
    const std::optional<double> share = shareIn(other);
    return factor && share ? std::optional(*factor * *share) : std::nullopt;
  }
  if (!isa<nn::AddOp, nn::SubOp>(op)) return std::nullopt;
  const std::optional<double> left = shareIn(0);
  const std::optional<double> right = shareIn(1);
  if (!left || !right) return std::nullopt;
  return isa<nn::AddOp>(op) ? *left + *right : *left - *right;
}

}  // namespace

std::optional<double> keptShareOf(nn::AssignOp assign) {
  KeptShares shares;
  shares[assign.getState()] = 1;
  for (Operation* op = assign.getState().getDefiningOp(); op != assign; op = op->getNextNode()) {
    const auto follows = [&](Value operand) { return shares.contains(operand); };
    if (llvm::none_of(op->getOperands(), follows)) continue;
    const std::optional<double> share = shareInResultOf(op, shares);
    for (const Value result : op->getResults()) shares[result] = share;
  }
  return shares.lookup_or(assign.getValue(), 0.0);
}

}  // namespace meshwright
