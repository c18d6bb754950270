#include "passes/sharding/op_sharding.h"

#include "passes/sharding/factor_split.h"
#include "passes/sharding/reshard_plan.h"

namespace meshwright {
namespace {

using dist::Sharding;
using OperandSet = nn::FactorRule::OperandSet;

constexpr size_t kMostPairedTensors = 6;

/// A zero is the sum of zeros, so it counts as a partial sum over any axis.
bool isPartialSum(Value value, dist::MeshAttr mesh, int axis) {
  const Sharding sharding = dist::shardingOf(value);
  return nn::isFilledWith(value, 0) || (sharding.mesh == mesh && sharding.isPartialOver(axis) &&
                                        sharding.reduction == nn::Reduction::Sum);
}

/// Whether to reduce over `axis` after `op`, which is linear in `set`, rather than before it.
bool isWorthPassing(Operation* op, const OperandSet& set, dist::MeshAttr mesh, int axis) {
  int64_t elements = 0;
  for (const unsigned position : set) {
    const Value operand = op->getOperand(position);
    if (!isPartialSum(operand, mesh, axis)) return false;
    if (nn::isFilledWith(operand, 0)) continue;
    // Another user would have it reduced anyway.
    if (!llvm::all_equal(operand.getUsers())) return false;
    elements += elementsIn(operand);
  }
  return elements > 0 && elementsIn(op->getResult(0)) <= elements;
}

OpSharding shardingsUnder(const FactorSplit& split, const nn::FactorRule& rule, Operation* op) {
  OpSharding choice;
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    choice.operands.push_back(split.shardingOf(position, shapeOf(operand)));
  }
  choice.result = split.shardingOf(op->getNumOperands(), shapeOf(op->getResult(0)))
                      .withPartial(split.reducedAxes(), rule.reduction);
  return choice;
}

void passPartialSum(OpSharding& choice, const OperandSet& set, int axis) {
  const auto extend = [&](Sharding& sharding) {
    dist::Axes axes = sharding.partial;
    axes.push_back(axis);
    sharding = sharding.withPartial(axes, nn::Reduction::Sum);
  };
  for (const unsigned position : set) extend(choice.operands[position]);
  extend(choice.result);
}

/// Lets partial sums pass over each free axis for which `passes` holds for a linear set.
OpSharding withPartialSums(const FactorSplit& split, const nn::FactorRule& rule, Operation* op,
                           function_ref<bool(const OperandSet&, int)> passes) {
  OpSharding choice = shardingsUnder(split, rule, op);
  for (const int axis : llvm::seq(static_cast<int>(choice.result.mesh.getSizes().size()))) {
    if (split.uses(axis)) continue;
    const auto* set =
        llvm::find_if(rule.linearSets, [&](const OperandSet& each) { return passes(each, axis); });
    if (set != rule.linearSets.end()) passPartialSum(choice, *set, axis);
  }
  return choice;
}

/// `shardings` are those of the op's tensors.
bool fitsRule(Operation* op, const nn::FactorRule& rule, ArrayRef<Sharding> shardings) {
  // Where one rank holds all of a dimension, several splits of its factors give the same layout,
  // so each tensor gets its turn to say which it is.
  return llvm::any_of(llvm::seq(shardings.size()), [&](size_t lead) {
    FactorSplit split(rule, shardings.back().mesh);
    split.adopt(lead, shardings[lead]);
    for (auto [position, sharding] : llvm::enumerate(shardings)) split.adopt(position, sharding);
    const auto passes = [&](const OperandSet& set, int axis) {
      return llvm::all_of(set, [&](unsigned each) { return shardings[each].isPartialOver(axis); });
    };
    const OpSharding implied = withPartialSums(split, rule, op, passes);
    return ArrayRef(implied.operands) == shardings.drop_back() &&
           implied.result == shardings.back();
  });
}

bool fitsRule(Operation* op, const nn::FactorRule& rule, const OpSharding& choice) {
  SmallVector<Sharding> shardings = choice.operands;
  shardings.push_back(choice.result);
  return fitsRule(op, rule, shardings);
}

/// All the traffic, and then that of the operands: at equal cost it is better to scatter a result
/// as it is reduced than to move what goes into it.
using Cost = std::pair<int64_t, int64_t>;

Cost costOf(const OpSharding& choice, Operation* op, const Sharding& wanted) {
  int64_t cost = 0;
  for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
    cost += costOfGetting(operand, needed);
  }
  return {cost + reshardCost(choice.result, wanted), choice.result.partial.empty() ? cost : 0};
}

}  // namespace

bool isCheapToRemake(Value value) {
  return isa_and_present<nn::FillOp, nn::BroadcastOp>(value.getDefiningOp());
}

int64_t costOfGetting(Value value, const Sharding& needed) {
  if (!isCheapToRemake(value)) return reshardCost(dist::shardingOf(value), needed);
  auto repeat = value.getDefiningOp<nn::BroadcastOp>();
  if (!repeat) return 0;
  Sharding source = Sharding::replicated(needed.mesh, shapeOf(repeat.getInput()));
  for (auto [layout, dim] : llvm::zip_equal(source.dims, repeat.getDims()))
    layout = needed.dims[dim];
  return costOfGetting(repeat.getInput(), source);
}

OpSharding chooseOpSharding(Operation* op, const Sharding& wanted, bool isResultFree) {
  const nn::FactorRule rule = cast<nn::Shardable>(op).getFactorRule();
  SmallVector<Sharding> shardings = llvm::map_to_vector(op->getOperands(), dist::shardingOf);
  shardings.push_back(wanted);

  // Each tensor has its way in turn, the result first, and the others fill in what it leaves. With
  // a few operands, each also gets a turn to come second.
  const size_t count = shardings.size();
  const size_t rounds = count > 3 && count <= kMostPairedTensors ? count : 1;
  std::optional<OpSharding> best;
  Cost lowest;
  for (const size_t turn : llvm::seq(count * rounds)) {
    const size_t lead = (turn + count - 1) % count;
    const size_t second = ((turn / count) + count - 1) % count;
    FactorSplit split(rule, wanted.mesh);
    split.adopt(lead, shardings[lead]);
    if (!isResultFree || second < count - 1) split.adopt(second, shardings[second]);
    for (auto [position, sharding] : llvm::enumerate(shardings)) split.adopt(position, sharding);
    OpSharding choice = withPartialSums(split, rule, op, [&](const OperandSet& set, int axis) {
      return isWorthPassing(op, set, wanted.mesh, axis);
    });
    const Cost cost = costOf(choice, op, isResultFree ? choice.result.reduced() : wanted);
    if ((!best || cost < lowest) && fitsRule(op, rule, choice)) {
      best = std::move(choice);
      lowest = cost;
    }
    if (best && lowest.first == 0) break;
  }
  return best ? *best : shardingsUnder(FactorSplit(rule, wanted.mesh), rule, op);
}

bool followsRule(Operation* op) {
  const nn::FactorRule rule = cast<nn::Shardable>(op).getFactorRule();
  const SmallVector<Sharding> shardings = llvm::map_to_vector(tensorsOf(op), dist::shardingOf);
  // Zeros are a partial sum of zeros.
  if (nn::isFilledWith(op->getResult(0), 0) && shardings[0].reduction == nn::Reduction::Sum) {
    return true;
  }
  return fitsRule(op, rule, shardings);
}

}  // namespace meshwright
