// Refuses to train a model from which its export has taken something that training needs.
#include "frontend/onnx/import.h"
#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"

namespace meshwright {
namespace {

constexpr size_t kMostCausesShown = 4;

SmallVector<DictionaryAttr> lossesOf(Block& body) {
  SmallVector<DictionaryAttr> losses;
  auto all = body.getParentOp()->getParentOp()->getAttrOfType<ArrayAttr>(kLostAttr);
  for (const Attribute entry : all ? all.getValue() : ArrayRef<Attribute>()) {
    if (auto fields = dyn_cast<DictionaryAttr>(entry)) losses.push_back(fields);
  }
  return losses;
}

std::string textOf(DictionaryAttr loss, StringRef field) {
  auto text = loss.getAs<StringAttr>(field);
  return text ? text.str() : "";
}

void freezeStandIns(DictionaryAttr loss, const NamedValues& parameters) {
  auto standIns = loss.getAs<ArrayAttr>("stand_ins");
  for (const Attribute entry : standIns ? standIns.getValue() : ArrayRef<Attribute>()) {
    auto name = dyn_cast<StringAttr>(entry);
    for (const Value value : parameters.find(name ? name.str() : "")) {
      value.getDefiningOp<nn::ParameterOp>().setFrozen(true);
    }
  }
}

}  // namespace

std::vector<std::string> lostParameters(Block& body) {
  std::vector<std::string> names;
  for (const DictionaryAttr loss : lossesOf(body)) {
    if (loss.contains("parameter")) names.push_back(textOf(loss, "parameter"));
  }
  return names;
}

LogicalResult applyLost(Block& body, const PlanFile& plan) {
  const NamedValues parameters = NamedValues::parameters(body);
  const bool trains = plan.message().has_optimizer();
  SetVector<StringRef> causes;
  std::string example;
  bool mayFreeze = true;
  for (const DictionaryAttr loss : lossesOf(body)) {
    if (loss.contains("note") && trains) emitRemark(plan.locate("optimizer"), textOf(loss, "note"));
    auto cause = loss.getAs<StringAttr>("cause");
    const std::vector<std::string> name{textOf(loss, "parameter")};
    const auto freezes = [&](const std::string& pattern) {
      return !name[0].empty() && !matchNames(pattern, name).empty();
    };
    if (llvm::any_of(plan.message().freeze(), freezes)) {
      freezeStandIns(loss, parameters);
    } else if (cause) {
      causes.insert(cause.getValue());
      mayFreeze &= !name[0].empty();
      if (example.empty()) example = name[0];
    }
  }
  body.getParentOp()->getParentOp()->removeAttr(kLostAttr);
  if (causes.empty() || !trains || plan.message().train_as_exported()) return success();
  InFlightDiagnostic error = emitError(plan.locate("optimizer"));
  error << "this model would not train as the original does, because of its exporter's optimizer:";
  for (const StringRef cause : causes.getArrayRef().take_front(kMostCausesShown)) {
    error << "\n  " << cause;
  }
  if (causes.size() > kMostCausesShown) {
    error << "\n  and " << causes.size() - kMostCausesShown << " more";
  }
  error << "\nExport it again, with\n  " << kExportLine << "\n";
  if (mayFreeze)
    error << "or leave those parameters as they are, as in freeze: \"" << example << "\". ";
  return error << "To train what the file holds all the same, add train_as_exported: true";
}

}  // namespace meshwright
