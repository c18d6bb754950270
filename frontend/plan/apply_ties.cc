// A plan's `tie`.
#include "dialects/dist/ops.h"
#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"

namespace meshwright {
namespace {

SmallVector<Attribute> aliasesOf(nn::ParameterOp parameter) {
  auto aliases = parameter->getAttrOfType<ArrayAttr>(kAliasesAttr);
  return aliases ? llvm::to_vector(aliases) : SmallVector<Attribute>();
}

bool isAssigned(nn::ParameterOp parameter) {
  return llvm::any_of(parameter->getUsers(), [&](Operation* user) {
    auto assign = dyn_cast<nn::AssignOp>(user);
    return assign && assign.getState() == parameter;
  });
}

LogicalResult merge(nn::ParameterOp kept, nn::ParameterOp other, Location place) {
  const auto error = [&] {
    return emitError(place) << "'" << kept.getLabel() << "' and '" << other.getLabel()
                            << "' cannot be tied: ";
  };
  if (kept.getType() != other.getType()) {
    return error() << "one is a " << kept.getType() << " and the other a " << other.getType()
                   << "; tie parameters of one shape and type";
  }
  if (kept.getFrozen() != other.getFrozen()) return error() << "freeze both, or neither";
  if (isAssigned(kept) || isAssigned(other)) return error() << "the model assigns to one of them";

  if (other->isBeforeInBlock(kept)) kept->moveBefore(other);
  SmallVector<Attribute> aliases = aliasesOf(kept);
  aliases.push_back(other.getLabelAttr());
  aliases.append(aliasesOf(other));
  kept->setAttr(kAliasesAttr, ArrayAttr::get(kept.getContext(), aliases));
  // Its users still find it where the model has placed it.
  Value standIn = kept;
  const dist::ShardingAttr sharding = dist::shardingAttrOf(other);
  if (sharding && sharding != dist::shardingAttrOf(kept)) {
    standIn = nn::Builder(other).create<dist::ReshardOp>(standIn, sharding);
  }
  other.replaceAllUsesWith(standIn);
  other.erase();
  return success();
}

}  // namespace

LogicalResult applyTies(Block& body, const PlanFile& plan) {
  for (auto [index, tie] : llvm::enumerate(plan.message().tie())) {
    const Location place = plan.locate("tie", static_cast<int>(index));
    if (tie.parameters_size() < 2) {
      return emitError(place, R"(a tie needs two names, as in tie { parameters: ["a", "b"] })");
    }
    const NamedValues parameters = NamedValues::parameters(body);
    SetVector<Value> tied;
    for (const std::string& name : tie.parameters()) {
      if (parameters.find(name).empty()) {
        return emitError(place) << "the model has no parameter '" << name << "'"
                                << suggestNames(name, parameters.names());
      }
      tied.insert(parameters.find(name)[0]);
    }
    auto kept = tied[0].getDefiningOp<nn::ParameterOp>();
    for (const Value other : llvm::drop_begin(tied)) {
      if (failed(merge(kept, other.getDefiningOp<nn::ParameterOp>(), place))) return failure();
    }
  }
  return success();
}

}  // namespace meshwright
