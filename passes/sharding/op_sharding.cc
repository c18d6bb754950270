#include "passes/sharding/op_sharding.h"

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/partition/halo.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/reshard_plan.h"

namespace meshwright {
namespace {

using dist::Sharding;
using OperandSet = nn::FactorRule::OperandSet;

constexpr size_t kMostPairedTensors = 6;

/// A zero is the sum of zeros, so it counts as a partial sum over any axis.
bool isPartialSum(Value value, dist::MeshAttr mesh, int axis) {
  const Sharding& sharding = dist::shardingOf(value);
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
    // A stage adds up its micro-batches before anything is sent.
    if (factOf(operand.getLoc(), kMeshFact) != factOf(op->getLoc(), kMeshFact) &&
        isMicroBatchMesh(mesh)) {
      return false;
    }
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

bool isAllowed(Operation* op, const nn::FactorRule& rule, const OpSharding& choice) {
  SmallVector<Sharding> shardings = choice.operands;
  shardings.push_back(choice.result);
  return fitsRule(op, rule, shardings);
}

/// Each tensor has its way in turn, the result first, and the others fill in what it leaves. With a
/// few operands, each also gets a turn to come second. It stops, and is true, once `visit` is.
bool forEachSplit(const nn::FactorRule& rule, ArrayRef<Sharding> shardings, bool isResultFree,
                  function_ref<bool(const FactorSplit&)> visit) {
  const size_t count = shardings.size();
  const size_t rounds = count > 3 && count <= kMostPairedTensors ? count : 1;
  return llvm::any_of(llvm::seq(count * rounds), [&](size_t turn) {
    const size_t lead = (turn + count - 1) % count;
    const size_t second = ((turn / count) + count - 1) % count;
    FactorSplit split(rule, shardings.back().mesh);
    split.adopt(lead, shardings[lead]);
    if (!isResultFree || second < count - 1) split.adopt(second, shardings[second]);
    for (auto [position, sharding] : llvm::enumerate(shardings)) split.adopt(position, sharding);
    return visit(split);
  });
}

/// The same, but whole in the dimensions along which the op shifts positions.
SmallVector<Sharding> withoutShiftedDims(const nn::FactorRule& rule,
                                         SmallVector<Sharding> shardings) {
  for (const nn::FactorRule::Window& window : rule.windows) {
    shardings[window.wide.tensor].dims[window.wide.dim].clear();
    for (const auto& side : window.narrow) shardings[side.tensor].dims[side.dim].clear();
  }
  const auto isWhole = [&](int factor) {
    return rule.factors[factor].kind == nn::FactorRule::Kind::Whole;
  };
  for (const auto& dims : rule.tensors) {
    for (auto [dim, factors] : llvm::enumerate(dims)) {
      if (llvm::none_of(factors, isWhole)) continue;
      for (Sharding& sharding : shardings) sharding.dims[dim].clear();
    }
  }
  return shardings;
}

struct Cost {
  /// A split weight is gathered, and yet the data moves as well. That may be cheaper for the one
  /// op, but undoes the layout that its neighbours have.
  bool movesBoth = false;
  int64_t traffic = 0;
  /// At equal traffic, it is better to scatter a result as it is reduced than to move the operands.
  int64_t ofOperands = 0;

  auto operator<=>(const Cost&) const = default;
};

Cost costOf(const OpSharding& choice, Operation* op, const nn::FactorRule& rule,
            const Sharding& wanted, IsGotten isGotten) {
  int64_t weights = 0;
  int64_t data = 0;
  bool movesData = choice.result.dims != wanted.dims && choice.result.partial.empty();
  for (auto [position, operand, needed] : llvm::enumerate(op->getOperands(), choice.operands)) {
    const int64_t cost = costOfGetting(operand, needed);
    const bool isWeight = !isa<nn::Elementwise>(op) && comesFromState(operand);
    movesData |= !isWeight && cost > 0 && dist::shardingOf(operand).partial.empty();
    if (isWeight) weights += cost;
    if (!isWeight && cost > 0 && !isGotten(position, needed)) data += cost;
  }
  if (!rule.windows.empty()) {
    SmallVector<Sharding> shardings = choice.operands;
    shardings.push_back(choice.result);
    for (const Halos halos(shardings, rule); const Halos::Fetch& fetch : halos.fetches())
      data += fetch.traffic();
  }
  return {weights > 0 && movesData, weights + data + reshardCost(choice.result, wanted),
          choice.result.partial.empty() ? weights + data : 0};
}

}  // namespace

bool isCheapToRemake(Value value) { return isa_and_present<nn::Repeat>(value.getDefiningOp()); }

void copyCheapValuesPerUse(Block& body) {
  SmallVector<Operation*> users = opsOf(body);
  while (!users.empty()) {
    Operation* user = users.pop_back_val();
    for (OpOperand& operand : user->getOpOperands()) {
      if (!isCheapToRemake(operand.get()) || dist::shardingAttrOf(operand.get())) continue;
      Operation* copy = OpBuilder(user).clone(*operand.get().getDefiningOp());
      operand.set(copy->getResult(0));
      users.push_back(copy);
    }
  }
  eraseDeadOps(body);
}

int64_t costOfGetting(Value value, const Sharding& needed) {
  auto repeat = value.getDefiningOp<nn::Repeat>();
  if (!repeat) return reshardCost(dist::shardingOf(value), needed);
  const Value source = repeat.getRepeated();
  return source ? costOfGetting(source, sourceOfRepeat(repeat, needed)) : 0;
}

Sharding sourceOfRepeat(nn::Repeat op, const Sharding& result) {
  Sharding source = Sharding::replicated(result.mesh, shapeOf(op.getRepeated()));
  for (auto [layout, dim] : llvm::zip_equal(source.dims, op.getOperandDims()))
    layout = result.dims[dim];
  return source;
}

std::pair<OpSharding, bool> searchOpSharding(Operation* op, const Sharding& wanted,
                                             IsGotten isGotten, bool isResultFree) {
  const nn::FactorRule& rule = internedRuleOf(op);
  SmallVector<Sharding> shardings = llvm::map_to_vector(op->getOperands(), dist::shardingOf);
  shardings.push_back(wanted);

  std::optional<OpSharding> best;
  Cost lowest;
  const auto consider = [&](const FactorSplit& split) {
    OpSharding choice = withPartialSums(split, rule, op, [&](const OperandSet& set, int axis) {
      return isWorthPassing(op, set, wanted.mesh, axis);
    });
    const Cost cost =
        costOf(choice, op, rule, isResultFree ? choice.result.reduced() : wanted, isGotten);
    if ((!best || cost < lowest) && isAllowed(op, rule, choice)) {
      best = std::move(choice);
      lowest = cost;
    }
    return best && lowest == Cost();
  };
  bool isFree = forEachSplit(rule, shardings, isResultFree, consider);
  if (!isFree && isa<nn::Positional>(op)) {
    isFree = forEachSplit(rule, withoutShiftedDims(rule, shardings), isResultFree, consider);
  }
  // Partial sums can pass only over axes that the result leaves free.
  const auto isPartial = [](const Sharding& each) { return !each.partial.empty(); };
  if (!isFree && llvm::any_of(ArrayRef(shardings).drop_back(), isPartial)) {
    for (auto [layout, size] : llvm::zip_equal(shardings.back().dims, wanted.shape)) {
      layout = withoutAxes(wanted.mesh, layout, size, [&](int axis) {
        return llvm::any_of(shardings, [&](const Sharding& each) {
          return each.mesh == wanted.mesh && each.isPartialOver(axis);
        });
      });
    }
    forEachSplit(rule, shardings, isResultFree, consider);
  }
  if (!best) best = shardingsUnder(FactorSplit(rule, wanted.mesh), rule, op);
  return {*best, lowest == Cost()};
}

LogicalResult verifyShardable(Block& body) {
  for (Operation& op : body) {
    const bool hasRule =
        isa<nn::Shardable, nn::Source, dist::ReshardOp, dist::PackOp, dist::UnpackOp>(op) ||
        dist::isStep(&op);
    if (op.getNumResults() > 0 && !hasRule) {
      return op.emitOpError("has no sharding rule; run --expand-gradients and --decompose first");
    }
  }
  return success();
}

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

}  // namespace meshwright
