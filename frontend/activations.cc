#include "frontend/activations.h"

#include "passes/locations.h"
#include "passes/model.h"

namespace meshwright {

std::vector<Activation> listActivations(ModuleOp module) {
  std::vector<Activation> activations;
  std::map<std::pair<std::string, std::string>, size_t> positions;
  DenseSet<Value> fromInputs;
  for (Operation& op : *modelBody(module)) {
    const bool follows =
        llvm::any_of(op.getOperands(), [&](Value operand) { return fromInputs.contains(operand); });
    if (factOf(op.getLoc(), kDerivedFact) || (!follows && !isa<nn::InputOp>(op))) continue;
    fromInputs.insert_range(op.getResults());
    if (!follows || op.getNumResults() != 1 || dist::isStep(&op)) continue;
    const Value value = op.getResult(0);
    if (rankOf(value) == 0 || !dist::shardingAttrOf(value)) continue;
    const auto name = dyn_cast_if_present<StringAttr>(factOf(op.getLoc(), kNameFact));
    Activation found{name ? name.str() : "", describeLocation(op.getLoc()),
                     dist::shardingOf(value)};
    const auto [entry, isNew] =
        positions.try_emplace({found.name, found.place}, activations.size());
    if (isNew) activations.emplace_back();
    activations[entry->second] = std::move(found);
  }
  return activations;
}

}  // namespace meshwright
