// A plan's `init`.
#include <cmath>

#include "dialects/nn/random.h"
#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"

namespace meshwright {
namespace {

using Rule = plan::Plan::Init;

LogicalResult checkRule(const Rule& rule, Location place) {
  if (!rule.has_match() || rule.kind_case() == Rule::KIND_NOT_SET) {
    return emitError(place) << "a rule needs `match`, and `normal`, `uniform` or `constant`, as in "
                            << R"(init { match: "*.weight" normal { std: 0.02 } })";
  }
  const Rule::Normal& normal = rule.normal();
  if (!std::isfinite(normal.mean()) || !std::isfinite(normal.std()) || normal.std() < 0) {
    return emitError(place, "`normal` needs a finite mean, and a finite std of 0 or more");
  }
  const double width = rule.uniform().high() - rule.uniform().low();
  if (!std::isfinite(width) || width < 0) {
    return emitError(place, "`uniform` needs a finite low and high, and low may not be above high");
  }
  return std::isnan(rule.constant()) ? emitError(place, "`constant` must be a number") : success();
}

/// Null if the rule gives what a tensor of `type` cannot hold.
Attribute initFor(const Rule& rule, RankedTensorType type) {
  const Type element = type.getElementType();
  if (!isa<FloatType>(element)) {
    const unsigned bits = element.getIntOrFloatBitWidth();
    const double bound = bits == 1 ? 2 : std::ldexp(1.0, static_cast<int>(bits) - 1);
    const double value = rule.constant();
    const bool fits =
        value == std::floor(value) && value < bound && value >= (bits == 1 ? 0 : -bound);
    if (!rule.has_constant() || !fits) return nullptr;
    return DenseElementsAttr::get(type, APInt(bits, static_cast<int64_t>(value), bits > 1));
  }
  if (rule.has_constant()) {
    return DenseElementsAttr::get(type, Attribute(FloatAttr::get(element, rule.constant())));
  }
  return rule.has_normal() ? nn::draw(type.getContext(), nn::Distribution::Normal,
                                      rule.normal().mean(), rule.normal().std())
                           : nn::draw(type.getContext(), nn::Distribution::Uniform,
                                      rule.uniform().low(), rule.uniform().high());
}

}  // namespace

LogicalResult applyInit(Block& body, const PlanFile& plan) {
  if (plan.message().init().empty()) return success();
  const NamedValues parameters = NamedValues::parameters(body);
  const NamedValues buffers = NamedValues::buffers(body);
  for (auto [index, rule] : llvm::enumerate(plan.message().init())) {
    const Location place = plan.locate("init", static_cast<int>(index));
    if (failed(checkRule(rule, place))) return failure();
    // A pattern that is meant for weights must not overwrite a mask or a table of frequencies.
    const NamedValues& scope =
        matchNames(rule.match(), parameters.names()).empty() ? buffers : parameters;
    const std::vector<std::string> matches = matchNames(rule.match(), scope.names());
    if (matches.empty()) {
      std::vector<std::string> names = parameters.names();
      llvm::append_range(names, buffers.names());
      return emitError(place) << "\"" << rule.match() << "\" matches no parameter or buffer"
                              << suggestNames(rule.match(), names);
    }
    for (const std::string& name : matches) {
      const Value state = scope.find(name)[0];
      const Attribute init = initFor(rule, typeOf(state));
      if (!init) {
        return emitError(place) << "'" << name << "' holds " << typeOf(state).getElementType()
                                << "; give it a `constant` that is a whole number of that type";
      }
      state.getDefiningOp()->setAttr("init", init);
    }
  }
  return success();
}

}  // namespace meshwright
