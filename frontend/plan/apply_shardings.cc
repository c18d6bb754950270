// A plan's `mesh` and `shard`.
#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"
#include "mlir/AsmParser/AsmParser.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/pipeline/options.h"
#include "passes/sharding/annotations.h"

namespace meshwright {
namespace {

/// Plans and `.mlir` files share one syntax, and one parser. A fault is reported at `place`.
template <typename Attr>
Attr parseFromPlan(const std::string& text, Location place, const Twine& subject) {
  std::string complaint;
  Attribute parsed;
  {
    const ScopedDiagnosticHandler capture(place.getContext(), [&](Diagnostic& diagnostic) {
      if (complaint.empty()) complaint = diagnostic.str();
    });
    size_t read = 0;
    parsed = parseAttribute(text, place.getContext(), Type(), &read);
    if (parsed && read != text.size()) parsed = nullptr;
  }
  if (!parsed) emitError(place) << "in " << subject << ": " << complaint;
  return cast_if_present<Attr>(parsed);
}

/// Text that could close the attribute around it is refused before it is parsed.
bool hasOnly(StringRef text, StringRef punctuation) {
  return llvm::all_of(text, [&](char c) {
    return llvm::isAlnum(c) || llvm::isSpace(c) || punctuation.contains(c);
  });
}

dist::MeshAttr planMesh(ModuleOp module, const PlanFile& plan) {
  const std::string& text = plan.message().mesh();
  if (StringRef(text).trim().empty()) return meshOf(module);
  const Location place = plan.locate("mesh");
  if (!hasOnly(text, "_=,-[]")) {
    emitError(place) << "cannot read the mesh \"" << text << R"("; write it like "dp=2, tp=4")";
    return nullptr;
  }
  auto mesh =
      parseFromPlan<dist::MeshAttr>("#dist.mesh<" + text + ">", place, "the mesh \"" + text + "\"");
  auto own = module->getAttrOfType<dist::MeshAttr>(dist::kMeshAttr);
  if (mesh && own && own != mesh) {
    emitError(place) << "the model is written for the mesh \"" << own.getText()
                     << "\"; give the plan that mesh, or none";
    return nullptr;
  }
  if (mesh) module->setAttr(dist::kMeshAttr, mesh);
  return mesh;
}

dist::ShardingAttr parseSpec(const plan::Plan::Shard& rule, dist::MeshAttr mesh, Location place) {
  if (!rule.has_match() || !rule.has_spec()) {
    emitError(place, R"(a rule needs both parts, as in shard { match: "x" spec: "dp" })");
    return nullptr;
  }
  if (!hasOnly(rule.spec(), "_,*?(){}:")) {
    emitError(place) << "cannot read the spec \"" << rule.spec()
                     << R"("; write an entry per dimension, like "dp, _")";
    return nullptr;
  }
  return parseFromPlan<dist::ShardingAttr>(
      "#dist.sharding<#dist.mesh<" + mesh.getText() + ">, [" + rule.spec() + "]>", place,
      "the spec \"" + rule.spec() + "\"");
}

void mark(Value value, dist::ShardingAttr sharding, Location place) {
  Operation* op = value.getDefiningOp();
  const Location noted = withFact(op->getLoc(), kAnnotationFact, LocationAttr(place));
  if (isa<nn::Source, dist::ShardOp, dist::ReshardOp>(op)) {
    if (place != op->getLoc()) op->setLoc(noted);
    return dist::setSharding(value, sharding);
  }
  // An op of its own outlives simplification, and marks the gradient too.
  op->removeAttr(dist::kShardingAttr);
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  auto marked = builder.create<dist::ShardOp>(noted, value, sharding);
  value.replaceAllUsesExcept(marked, marked);
}

/// The first axis whose ranks would all do the same work if nothing were split, if there is one.
StringAttr idleAxis(ModuleOp module, dist::MeshAttr mesh) {
  const std::string staged = pipelineOf(module).value_or(plan::Pipeline()).axis();
  for (auto [name, size] : llvm::zip_equal(mesh.getNames(), mesh.getSizes())) {
    if (name != staged && size > 1) return name;
  }
  return nullptr;
}

struct Mark {
  dist::ShardingAttr sharding;
  std::string name;
  Location place;
};

}  // namespace

LogicalResult applyShardingsToSources(ModuleOp module, Block& body, const PlanFile& plan) {
  const dist::MeshAttr mesh = planMesh(module, plan);
  if (!mesh) return failure();
  const NamedValues sources = NamedValues::sources(body);
  for (auto [index, rule] : llvm::enumerate(plan.message().shard())) {
    const Location place = plan.locate("shard", static_cast<int>(index));
    for (const std::string& name : matchNames(rule.match(), sources.names())) {
      const dist::ShardingAttr sharding = parseSpec(rule, mesh, place);
      const auto error = [&] { return emitError(place) << "for '" << name << "', "; };
      for (const Value value : sources.find(name)) {
        if (!sharding || failed(sharding.verifyFor(shapeOf(value), error))) return failure();
        mark(value, sharding, place);
      }
    }
  }
  return success();
}

LogicalResult applyShardings(ModuleOp module, Block& body, const PlanFile& plan) {
  const dist::MeshAttr mesh = planMesh(module, plan);
  if (!mesh) return failure();
  const NamedValues sources = NamedValues::sources(body);
  const NamedValues computed = NamedValues::computed(body);
  const bool namesLayers = llvm::any_of(
      plan.message().shard(), [](const auto& rule) { return isLayerOutput(rule.match()); });
  const NamedValues layers = namesLayers ? NamedValues::layerOutputs(body) : NamedValues();
  llvm::MapVector<Value, std::optional<Mark>> marks;
  for (Operation& op : body) {
    if (auto own = op.getAttrOfType<dist::ShardingAttr>(dist::kShardingAttr)) {
      marks[op.getResult(0)] = {own, "", op.getLoc()};
    }
  }
  for (auto [index, rule] : llvm::enumerate(plan.message().shard())) {
    const Location place = plan.locate("shard", static_cast<int>(index));
    // A pattern that is meant for weights must not catch the exporter's names for activations.
    const bool isExactValue =
        !computed.find(rule.match()).empty() && sources.find(rule.match()).empty();
    const NamedValues& inner = isLayerOutput(rule.match()) && !isExactValue ? layers : computed;
    const NamedValues& scope =
        isExactValue || matchNames(rule.match(), sources.names()).empty() ? inner : sources;
    const std::vector<std::string> matches = matchNames(rule.match(), scope.names());
    const dist::ShardingAttr sharding = parseSpec(rule, mesh, place);
    if (!sharding && !matches.empty()) {
      emitRemark(scope.find(matches[0])[0].getLoc())
          << "the rule is for '" << matches[0] << "', which is made here";
    }
    if (!sharding) return failure();
    if (matches.empty()) {
      std::vector<std::string> names = sources.names();
      llvm::append_range(names, inner.names());
      return emitError(place) << "\"" << rule.match() << "\" matches no input, parameter or named "
                              << "value" << suggestNames(rule.match(), names);
    }
    for (const std::string& name : matches) {
      for (const Value value : scope.find(name)) marks[value] = {sharding, name, place};
    }
  }
  const StringAttr idle = idleAxis(module, mesh);
  if (marks.empty() && idle && body.getOps<dist::ShardOp>().empty() &&
      body.getOps<dist::ReshardOp>().empty() && body.getOps<dist::LocalMapOp>().empty()) {
    InFlightDiagnostic warning = emitWarning(plan.locate("mesh"));
    warning << "nothing is split, so every rank does all the work; ";
    if (module->hasAttr(kPipelineAttr) &&
        !pipelineOf(module).value_or(plan::Pipeline()).has_axis()) {
      warning << R"(for stages, give the pipeline axis: ")" << idle.getValue() << R"(", or else )";
    }
    warning << R"(add a rule such as shard { match: "x" spec: ")" << idle.getValue() << R"(" })";
  }
  for (const auto& [value, chosen] : marks) {
    const auto error = [&] {
      InFlightDiagnostic diagnostic = emitError(chosen->place) << "for '" << chosen->name << "', ";
      diagnostic.attachNote(value.getLoc()) << "the tensor is made here";
      return diagnostic;
    };
    if (failed(chosen->sharding.verifyFor(shapeOf(value), error))) return failure();
    mark(value, chosen->sharding, chosen->place);
  }
  return success();
}

}  // namespace meshwright
