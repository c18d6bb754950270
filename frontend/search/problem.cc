#include "frontend/search/problem.h"

#include "frontend/plan/apply.h"
#include "frontend/plan/named_values.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/planner/search/trace.h"
#include "passes/rematerialize/rematerialize.h"
#include "passes/settings.h"
#include "passes/sharding/annotations.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

using planner::Space;

/// The plan's field, or else the model's attribute. Applying the plan reports one that is faulty.
template <typename Message>
std::optional<Message> settingsOf(const Message* planned, ModuleOp module, StringRef attribute) {
  if (planned) return *planned;
  auto text = module->getAttrOfType<StringAttr>(attribute);
  Message own;
  return text && !parseSettings(text, own) ? std::optional(own) : std::nullopt;
}

/// The axes that a plan without a mesh speaks of. Blocks, as in "tp{3, 1}", fix a size.
std::vector<Space::NamedAxis> mentionedAxes(const plan::Plan& plan, const Space& space) {
  std::vector<Space::NamedAxis> axes;
  const auto isLetter = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  const auto read = [&](StringRef text) {
    while (!(text = text.drop_until(isLetter)).empty()) {
      const StringRef name = text.take_while(isLetter);
      text = text.drop_front(name.size()).ltrim();
      if (name == "_" || llvm::isDigit(name[0])) continue;
      auto known = std::ranges::find(axes, name, &Space::NamedAxis::name);
      if (known == axes.end()) known = axes.insert(known, {name.str()});
      if (text.starts_with("{"))
        known->size = static_cast<int64_t>(text.split('}').first.count(',')) + 1;
    }
  };
  read(space.pipeline.axis());
  if (space.zero) read(space.zero->axis());
  for (const plan::Plan::Shard& rule : plan.shard()) read(rule.spec());
  return axes;
}

void noteMarks(Block& body, SearchProblem& problem) {
  for (Operation& op : body) {
    if (isa<dist::LocalMapOp>(op)) problem.space.mayMark = false;
    const auto sharding = op.getNumResults() == 1 ? dist::shardingAttrOf(op.getResult(0)) : nullptr;
    if (!sharding) continue;
    problem.hasMarks = true;
    Operation* marked = isa<dist::ShardOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
    dist::Axes used = sharding.getSpec().partial;
    for (const auto& dim : sharding.getSpec().dims) {
      if (dim) llvm::append_range(used, dist::axesOf(*dim));
    }
    for (Space::NamedAxis& axis : problem.space.axes) {
      if (llvm::none_of(
              used, [&](int each) { return sharding.getMesh().getNames()[each] == axis.name; })) {
        continue;
      }
      axis.isMarked = true;
      axis.splitsInputs |= isa<nn::InputOp>(marked);
      axis.splitsWeights |= comesFromState(op.getResult(0));
    }
  }
  for (Space::NamedAxis& axis : problem.space.axes) {
    axis.splitsInputs |= problem.space.isZeroAxis(axis.name);
  }
}

LogicalResult readRanks(ModuleOp applied, const PlanFile& plan, Space& space) {
  const plan::Plan::Auto& options = plan.message().auto_();
  const auto error = [&] { return emitError(plan.locate("auto")); };
  if (options.has_finalists() && options.finalists() < 1) {
    return error() << "auto's finalists is " << options.finalists() << ", but must be at least 1";
  }
  if (!options.has_ranks() && !space.isMeshFixed) {
    return error() << "auto needs a number of ranks or a mesh; write auto { ranks: 8 }";
  }
  space.ranks = options.has_ranks() ? options.ranks() : rankCountOf(applied);
  if (space.ranks < 1 || space.ranks > dist::kMaxRanks) {
    return error() << "auto's ranks is " << space.ranks << ", but must be from 1 to "
                   << dist::kMaxRanks;
  }
  if (!space.isMeshFixed) return success();
  const SmallVector<dist::MeshAttr> meshes = meshesOf(applied);
  if (space.ranks != rankCountOf(applied)) {
    return error() << "auto has " << space.ranks << " ranks, but the mesh \"" << meshes[0].getText()
                   << "\" has " << rankCountOf(applied) << "; make them agree, or leave one out";
  }
  // Stages that were placed by hand stay as they are.
  if (meshes.size() > 1) {
    space.mayMark = false;
    return success();
  }
  for (auto [name, size] : llvm::zip_equal(meshes[0].getNames(), meshes[0].getSizes())) {
    space.axes.push_back({name.str(), size});
  }
  return success();
}

/// Applying a plan takes the names off the ops, and may remove some ops.
std::vector<std::pair<std::string, Value>> innerValuesOf(Block& applied,
                                                         const NamedValues& before) {
  llvm::StringMap<SmallVector<Value>> byName;
  for (Operation& op : applied) {
    auto name = dyn_cast_if_present<StringAttr>(factOf(op.getLoc(), kNameFact));
    if (name && op.getNumResults() == 1) byName[name].push_back(op.getResult(0));
  }
  std::vector<std::pair<std::string, Value>> named;
  for (const std::string& name : before.names()) {
    if (byName[name].size() != before.find(name).size()) byName[name] = {Value()};
    for (const Value value : byName[name]) named.emplace_back(name, value);
  }
  return named;
}

}  // namespace

FailureOr<SearchProblem> SearchProblem::of(ModuleOp module, const PlanFile& plan) {
  if (failed(verifyModel(module))) return failure();
  SearchProblem problem{plan.message()};
  plan::Plan& given = problem.given;
  Space& space = problem.space;
  given.clear_auto_();
  const auto pipeline =
      settingsOf(given.has_pipeline() ? &given.pipeline() : nullptr, module, kPipelineAttr);
  space.pipeline = pipeline.value_or(plan::Pipeline());
  const auto own = settingsOf<plan::Pipeline>(nullptr, module, kPipelineAttr);
  if (own && own->has_axis() && !space.pipeline.has_axis()) space.pipeline.set_axis(own->axis());
  space.zero = settingsOf(given.has_zero() ? &given.zero() : nullptr, module, kZeroAttr);
  space.mayRecompute = given.recompute().empty() && !module->hasAttr(kRecomputeAttr);
  space.isMeshFixed = !StringRef(given.mesh()).trim().empty() || !meshOf(module).getSizes().empty();

  // Any mesh with the plan's axes shows what the rules mark.
  plan::Plan provisional = given;
  if (!space.isMeshFixed) {
    space.axes = mentionedAxes(given, space);
    const auto text = [](const Space::NamedAxis& axis) {
      return axis.name + "=" + std::to_string(axis.size == 0 ? 2 : axis.size);
    };
    provisional.set_mesh(llvm::join(llvm::map_range(space.axes, text), ", "));
  }
  const OwningOpRef<ModuleOp> applied = module.clone();
  if (failed(applyPlan(*applied, plan.with(provisional))) ||
      failed(readRanks(*applied, plan, space))) {
    return failure();
  }
  if (auto limit = applied.get()->getAttrOfType<FloatAttr>(kMemoryAttr)) {
    problem.memoryGib = limit.getValueAsDouble();
  }
  Block& body = *modelBody(*applied);
  noteMarks(body, problem);

  std::vector<std::pair<std::string, Value>> named;
  const auto addAll = [&](const NamedValues& values) {
    for (const std::string& name : values.names()) {
      for (const Value value : values.find(name)) named.emplace_back(name, value);
    }
  };
  addAll(NamedValues::sources(body));
  problem.sourceCount = named.size();
  llvm::append_range(named, innerValuesOf(body, NamedValues::computed(*modelBody(module))));
  addAll(NamedValues::layerOutputs(body));
  FailureOr<planner::Graph> graph = planner::traceGraph(*applied, named);
  if (failed(graph)) return failure();
  problem.graph = std::move(*graph);
  return problem;
}

}  // namespace meshwright
