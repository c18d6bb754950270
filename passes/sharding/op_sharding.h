// Shardings under which each rank can run an op on its own pieces.
#pragma once

#include "dialects/dist/sharding.h"

namespace meshwright {

struct OpSharding {
  SmallVector<dist::Sharding> operands;
  dist::Sharding result;
};

/// Values, each with a sharding in which an earlier op has had it.
using Gotten = DenseSet<std::pair<Value, Attribute>>;

/// Whether making `value` anew in another sharding is better than resharding it.
bool isCheapToRemake(Value value);

/// Gives each use of such a value its own. A shared one would tie the shardings of users that have
/// nothing else in common.
void copyCheapValuesPerUse(Block& body);
/// How the tensor that `op` repeats has to lie, for its result to lie so.
dist::Sharding sourceOfRepeat(nn::Repeat op, const dist::Sharding& result);

/// Fails, at the op, if one has no rule.
LogicalResult verifyShardable(Block& body);

/// How many elements move to have `value` as `needed`, by a reshard or by making it anew.
int64_t costOfGetting(Value value, const dist::Sharding& needed);

/// The choice that needs the least communication to get the operands from their shardings, and the
/// result to `wanted`. The op is Shardable with one result, and its operands have shardings.
/// What is in `gotten` costs nothing, and the choice is added to it. With `isResultFree`, the
/// result need only end up reduced.
OpSharding chooseOpSharding(Operation* op, const dist::Sharding& wanted, Gotten* gotten = nullptr,
                            bool isResultFree = false);

struct InternedChoice {
  SmallVector<const dist::Interned*> operands;
  const dist::Interned* result = nullptr;
};

/// The same, at a cost that does not grow with the ranks.
const InternedChoice& chooseInterned(Operation* op, const dist::Interned& wanted,
                                     Gotten* gotten = nullptr, bool isResultFree = false);

/// Whether an earlier op has had the operand at that position so.
using IsGotten = function_ref<bool(unsigned position, const dist::Sharding&)>;

/// The search behind both, and whether its choice costs nothing. choices.cc remembers its results,
/// and so lists all that it reads of the op.
std::pair<OpSharding, bool> searchOpSharding(Operation* op, const dist::Sharding& wanted,
                                             IsGotten isGotten, bool isResultFree);

/// Whether the shardings that the op's tensors have are such a choice.
bool followsRule(Operation* op);
/// Whether these, for the op's tensors, would be.
bool fitsRule(Operation* op, const nn::FactorRule& rule, ArrayRef<dist::Sharding> shardings);

/// The rule of a Shardable op. Equal rules have one address.
const nn::FactorRule& internedRuleOf(Operation* op);

}  // namespace meshwright
