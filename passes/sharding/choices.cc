// Answers each question about an op's shardings once for all the ops that are alike.
#include "dialects/dist/remembered.h"
#include "passes/locations.h"
#include "passes/sharding/annotations.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Interned;

/// All that `searchOpSharding` reads of an operand.
void addOperand(dist::Facts& facts, Operation* op, Value operand) {
  facts.add(&dist::internedOf(operand), nn::isFilledWith(operand, 0), comesFromState(operand),
            llvm::all_equal(operand.getUsers()),
            factOf(operand.getLoc(), kMeshFact) == factOf(op->getLoc(), kMeshFact));
  for (auto repeat = operand.getDefiningOp<nn::Repeat>(); repeat && repeat.getRepeated();
       repeat = operand.getDefiningOp<nn::Repeat>()) {
    operand = repeat.getRepeated();
    facts.add(true, repeat.getOperandDims(), dist::shardingAttrOf(operand), operand.getType());
  }
  facts.add(false, isCheapToRemake(operand));
}

struct Search {
  InternedChoice choice;
  bool isFree = false;
  /// The operands, by position, for which it mattered whether they had been gotten so.
  SmallVector<std::pair<unsigned, Attribute>> questions;
};

Search search(Operation* op, const Interned& wanted, const Gotten* gotten, bool isResultFree) {
  Search found;
  const auto isGotten = [&](unsigned position, const dist::Sharding& needed) {
    const Attribute attribute = found.questions.emplace_back(position, needed.attr()).second;
    return gotten && gotten->contains({op->getOperand(position), attribute});
  };
  const auto [choice, isFree] = searchOpSharding(op, wanted, isGotten, isResultFree);
  for (const dist::Sharding& each : choice.operands) found.choice.operands.push_back(&intern(each));
  found.choice.result = &intern(choice.result);
  found.isFree = isFree;
  return found;
}

}  // namespace

const nn::FactorRule& internedRuleOf(Operation* op) {
  nn::FactorRule rule = cast<nn::Shardable>(op).getFactorRule();
  const auto& [factors, tensors, windows, reduction, linearSets] = rule;
  dist::Facts facts(factors.size(), tensors, windows.size(), reduction, linearSets);
  for (const auto& [size, kind] : factors) facts.add(size, kind);
  for (const auto& [wide, narrow, stride, reach, cyclic] : windows) {
    facts.add(wide.tensor, wide.dim, wide.offset, narrow.size(), stride, reach, cyclic);
    for (const auto& [tensor, dim, offset] : narrow) facts.add(tensor, dim, offset);
  }
  return dist::remembered(op->getContext(), std::move(facts), [&] { return std::move(rule); });
}

const InternedChoice& chooseInterned(Operation* op, const Interned& wanted, Gotten* gotten,
                                     bool isResultFree) {
  dist::Facts facts(op->getName(), &internedRuleOf(op), &wanted, isResultFree);
  for (const Value operand : op->getOperands()) addOperand(facts, op, operand);
  const Search* found = &dist::remembered(op->getContext(), std::move(facts), [&] {
    return search(op, wanted, nullptr, isResultFree);
  });
  if (!gotten) return found->choice;
  // What has been gotten only lowers costs, so a search that knows of it asks nothing further.
  const auto answers = llvm::map_to_vector(found->questions, [&](const auto& question) {
    return gotten->contains({op->getOperand(question.first), question.second});
  });
  if (llvm::is_contained(answers, true)) {
    found = &dist::remembered(op->getContext(), dist::Facts(found, answers),
                              [&] { return search(op, wanted, gotten, isResultFree); });
  }
  for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), found->choice.operands)) {
    if (!found->isFree) gotten->insert({operand, needed->attribute});
  }
  return found->choice;
}

OpSharding chooseOpSharding(Operation* op, const dist::Sharding& wanted, Gotten* gotten,
                            bool isResultFree) {
  const InternedChoice& found = chooseInterned(op, intern(wanted), gotten, isResultFree);
  OpSharding choice{.result = *found.result};
  for (const Interned* operand : found.operands) choice.operands.push_back(*operand);
  return choice;
}

bool followsRule(Operation* op) {
  const Value result = op->getResult(0);
  // Zeros are a partial sum of zeros.
  if (nn::isFilledWith(result, 0) && dist::shardingOf(result).reduction == nn::Reduction::Sum) {
    return true;
  }
  const nn::FactorRule& rule = internedRuleOf(op);
  const SmallVector<Value> tensors = tensorsOf(op);
  dist::Facts facts(&rule);
  for (const Value tensor : tensors) facts.add(&dist::internedOf(tensor));
  return dist::remembered(op->getContext(), std::move(facts), [&] {
    return fitsRule(op, rule, llvm::map_to_vector(tensors, dist::shardingOf));
  });
}

}  // namespace meshwright
