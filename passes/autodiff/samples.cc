#include "passes/autodiff/samples.h"

#include "dialects/dist/ops.h"

namespace meshwright {
namespace {

using nn::FactorRule;

/// The dimension of the result that `dim` of an operand becomes, index for index.
std::optional<int64_t> followDim(Operation* op, unsigned operand, int64_t dim) {
  if (isa<nn::WatchOp>(op)) return dim;
  auto shardable = dyn_cast<nn::Shardable>(op);
  if (!shardable || op->getNumResults() != 1) return std::nullopt;
  const FactorRule rule = shardable.getFactorRule();
  const FactorRule::Dim& factors = rule.tensors[operand][dim];
  const auto isParallel = [&](int factor) {
    return rule.factors[factor].kind == FactorRule::Kind::Parallel;
  };
  const auto isShifted = [&](const FactorRule::Window& window) {
    const auto isHere = [&](auto& side) { return side.tensor == operand && side.dim == dim; };
    return isHere(window.wide) || llvm::any_of(window.narrow, isHere);
  };
  const auto* same = llvm::find(rule.tensors.back(), factors);
  if (factors.empty() || same == rule.tensors.back().end() || !llvm::all_of(factors, isParallel) ||
      llvm::any_of(rule.windows, isShifted)) {
    return std::nullopt;
  }
  return same - rule.tensors.back().begin();
}

bool keepsDim(const Sweep& sweep, Value variable, Value target, int64_t dim) {
  DenseMap<Value, int64_t> dims{{variable, dim}};
  for (Operation* op : sweep.ops()) {
    for (OpOperand& operand : op->getOpOperands()) {
      if (!dims.contains(operand.get())) continue;
      const auto next = followDim(op, operand.getOperandNumber(), dims.at(operand.get()));
      if (!next || dims.try_emplace(op->getResult(0), *next).first->second != *next) return false;
    }
  }
  return dims.lookup_or(target, -1) == dim;
}

bool hasFiniteSlope(OpOperand& use) {
  Operation* op = use.getOwner();
  if (isa<nn::Identity>(op)) return true;
  if (auto elementwise = dyn_cast<nn::Elementwise>(op))
    return !elementwise.isSteepIn(use.getOperandNumber());
  auto shardable = dyn_cast<nn::Shardable>(op);
  return shardable && shardable.getFactorRule().isLinearIn(use.getOperandNumber());
}

}  // namespace

bool keepsSamplesApart(const Sweep& sweep, Value variable, Value target, int64_t batchDims) {
  if (rankOf(target) < batchDims ||
      shapeOf(target).take_front(batchDims) != shapeOf(variable).take_front(batchDims)) {
    return false;
  }
  return llvm::all_of(llvm::seq(batchDims), [&](int64_t dim) {
    return shapeOf(variable)[dim] == 1 || keepsDim(sweep, variable, target, dim);
  });
}

bool suitsBothModes(const Sweep& sweep, Value variable) {
  const Type element = typeOf(variable).getElementType();
  DenseSet<Value> moving{variable};
  return llvm::all_of(sweep.ops(), [&](Operation* op) {
    moving.insert_range(op->getResults());
    return typeOf(op->getResult(0)).getElementType() == element &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand& use) {
             return !moving.contains(use.get()) || hasFiniteSlope(use);
           });
  });
}

}  // namespace meshwright
