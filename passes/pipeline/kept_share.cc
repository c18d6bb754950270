#include "passes/pipeline/kept_share.h"

#include "passes/pipeline/baked_counts.h"

namespace meshwright {
namespace {

class KeptShare {
 public:
  explicit KeptShare(Value state) : state_(state), readers_{state} {
    for (Operation* op = state.getDefiningOp(); op; op = op->getNextNode()) {
      if (llvm::any_of(op->getOperands(), [&](Value each) { return readers_.contains(each); })) {
        readers_.insert_range(op->getResults());
      }
    }
  }

  /// Nothing unless `value` is a constant times the buffer, plus something else.
  std::optional<double> in(Value value) const {
    if (value == state_) return 1;
    if (!readers_.contains(value)) return 0;
    Operation* op = value.getDefiningOp();
    if (isa<nn::ConvertOp, nn::StopGradientOp, nn::ReshapeOp, dist::ShardOp>(op)) {
      return in(op->getOperand(0));
    }
    if (isa<nn::SelectOp>(op) && isTraining(op->getOperand(0))) return in(op->getOperand(1));
    if (!isa<nn::AddOp, nn::SubOp, nn::MulOp>(op)) return std::nullopt;
    if (isa<nn::MulOp>(op)) {
      const unsigned other = numberIn(op->getOperand(0)) ? 1 : 0;
      const std::optional<double> factor = numberIn(op->getOperand(1 - other));
      const std::optional<double> share = factor ? in(op->getOperand(other)) : std::nullopt;
      return share ? std::optional(*factor * *share) : std::nullopt;
    }
    const std::optional<double> left = in(op->getOperand(0));
    const std::optional<double> right = left ? in(op->getOperand(1)) : std::nullopt;
    if (!right) return std::nullopt;
    return isa<nn::AddOp>(op) ? *left + *right : *left - *right;
  }

 private:
  static bool isTraining(Value condition) {
    auto repeat = condition.getDefiningOp<nn::BroadcastOp>();
    return isa<nn::IsTrainingOp>((repeat ? repeat.getInput() : condition).getDefiningOp());
  }

  Value state_;
  DenseSet<Value> readers_;
};

}  // namespace

std::optional<double> keptShareOf(nn::AssignOp assign) {
  return KeptShare(assign.getState()).in(assign.getValue());
}

}  // namespace meshwright
