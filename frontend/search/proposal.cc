// Writes a proposal as a plan, and in a few words.
#include <cmath>

#include "frontend/search/globs.h"
#include "frontend/search/problem.h"
#include "frontend/search/rules.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright {
namespace {

using planner::Axis;
using planner::Candidate;
using planner::Graph;
using planner::Use;

std::string axisText(const Axis& axis) { return axis.name + "=" + std::to_string(axis.size); }

/// The first layers of each chunk, whose activations wait the longest.
std::vector<std::string> recomputedLayers(const Proposal& proposal, const Graph& graph) {
  pipeline::Cuts cuts = proposal.candidate.cuts;
  if (cuts.empty()) cuts = {0, std::ssize(graph.layers)};
  const auto savedBy = [&](const Graph::Layer& layer) {
    double bytes = 0;
    // The last layer's activations are needed again at once.
    if (!layer.isNamed || &layer == &graph.layers.back()) return bytes;
    for (const int op : graph.kinds[layer.kind].ops) bytes += graph.ops[op].keptBytes;
    for (const int op : graph.kinds[layer.kind].entering) bytes -= graph.ops[op].bytes;
    return bytes;
  };
  constexpr double kWorthwhile = 0.15;
  double most = 0;
  for (const Graph::Layer& layer : graph.layers) most = std::max(most, savedBy(layer));
  const auto savesMemory = [&](const Graph::Layer& layer) {
    return savedBy(layer) > kWorthwhile * most;
  };
  std::vector<std::string> paths;
  for (auto [begin, end] : llvm::zip(cuts, llvm::drop_begin(cuts))) {
    const auto layers =
        llvm::filter_to_vector(ArrayRef(graph.layers).slice(begin, end - begin), savesMemory);
    const auto count =
        static_cast<size_t>(std::ceil(proposal.recomputed * static_cast<double>(layers.size())));
    for (const Graph::Layer& layer : ArrayRef(layers).take_front(count))
      paths.push_back(layer.path);
  }
  return paths;
}

void writeRecompute(const Proposal& proposal, const Graph& graph, plan::Plan& plan) {
  const std::vector<std::string> paths = recomputedLayers(proposal, graph);
  // What lies inside a recomputed layer may match too.
  const llvm::StringSet<> chosen(llvm::from_range, paths);
  llvm::StringSet<> allowed;
  for (const std::string& path : graph.layerPaths) {
    for (size_t end = path.size(); end != 0 && end != std::string::npos;
         end = path.rfind('.', end - 1)) {
      if (chosen.contains(path.substr(0, end))) allowed.insert(path);
    }
  }
  for (const std::string& pattern : patternsFor(paths, allowed, graph.layerPaths)) {
    plan.add_recompute(pattern);
  }
}

void writePipeline(const Candidate& candidate, const SearchProblem& problem, plan::Plan& plan) {
  plan::Pipeline options = problem.space.pipeline;
  const std::vector<Axis>& axes = candidate.layout->axes;
  const auto staged = std::ranges::find(axes, Use::Stages, &Axis::use);
  if (staged == axes.end() && candidate.microBatches == 1) return;
  options.set_micro_batches(candidate.microBatches);
  if (staged != axes.end()) {
    options.set_axis(staged->name);
    options.set_schedule(candidate.schedule);
    options.set_virtual_stages(candidate.virtualStages);
    if (!options.has_segment() && !candidate.cuts.empty()) {
      options.set_segment(llvm::formatv("{0:$[,]}", llvm::iterator_range(candidate.cuts)).str());
    }
  }
  *plan.mutable_pipeline() = options;
}

void writeZero(const Candidate& candidate, const planner::Space& space, plan::Plan& plan) {
  if (!candidate.zero) return;
  plan::Zero& zero = *plan.mutable_zero() = space.zero.value_or(plan::Zero());
  zero.set_stage(*candidate.zero);
  SmallVector<StringRef> names;
  for (const Axis& axis : candidate.layout->axes) {
    if (axis.dividesState) names.push_back(axis.name);
  }
  if (!zero.has_axis() && !names.empty() && zero.stage() > 0) zero.set_axis(llvm::join(names, "*"));
}

}  // namespace

plan::Plan SearchProblem::planFor(const Proposal& proposal) const {
  const Candidate& candidate = proposal.candidate;
  const std::vector<Axis>& axes = candidate.layout->axes;
  plan::Plan plan = given;
  if (!space.isMeshFixed && !axes.empty()) {
    const auto text = [&](int axis) { return axisText(axes[axis]); };
    plan.set_mesh(llvm::join(llvm::map_range(candidate.order, text), ", "));
  }
  if (space.mayMark) {
    // None of these matches what the user has marked, so their order does not matter.
    const Rules rules = rulesFor(*candidate.layout, graph, sourceCount);
    plan.mutable_shard()->Add(rules.ofSources.begin(), rules.ofSources.end());
    if (proposal.marksInnerValues) {
      const Rules solved =
          proposal.original ? rulesFor(*proposal.original, graph, sourceCount) : rules;
      plan.mutable_shard()->Add(solved.ofInnerValues.begin(), solved.ofInnerValues.end());
    }
    // A plan says that its ranks are meant to do the same work by marking something whole.
    if (plan.shard().empty() && !hasMarks && sourceCount > 0 &&
        space.ranks > candidate.layout->stages()) {
      const int op = graph.names[0].op;
      plan::Plan::Shard& rule = *plan.add_shard();
      rule.set_match(graph.names[0].text);
      rule.set_spec(op < 0 || graph.ops[op].shape.empty() ? "" : "_");
    }
  }
  writePipeline(candidate, *this, plan);
  writeZero(candidate, space, plan);
  if (proposal.isFitted) {
    plan.set_memory_gib(*memoryGib);
    if (space.mayRecompute && graph.trains) plan.add_recompute("auto");
  } else if (proposal.recomputed > 0) {
    writeRecompute(proposal, graph, plan);
  }
  return plan;
}

std::string SearchProblem::summaryOf(const Proposal& proposal) const {
  const Candidate& candidate = proposal.candidate;
  SmallVector<std::string> parts;
  for (const int index : candidate.order) {
    const Axis& axis = proposal.solvedLayout().axes[index];
    parts.push_back(axisText(axis));
    const double share = space.mayMark ? splitShareOfWeights(axis, graph) : 0;
    if (share > 0) parts.back() += llvm::formatv(" ({0:P0} of the weights)", share);
    if (axis.use == Use::Stages && axis.name != "pp") parts.back() += " (stages)";
  }
  if (parts.empty()) parts.emplace_back(space.ranks == 1 ? "one rank" : "the model's meshes");
  if (space.mayMark && proposal.marksInnerValues &&
      !rulesFor(proposal.solvedLayout(), graph, sourceCount).ofInnerValues.empty()) {
    parts.emplace_back("inner values split");
  }
  if (candidate.microBatches > 1)
    parts.push_back(llvm::formatv("{0} micro-batches", candidate.microBatches));
  if (candidate.layout->stages() > 1) {
    parts.push_back(candidate.schedule);
    if (candidate.schedule == "vpp")
      parts.back() += llvm::formatv(" x {0}", candidate.virtualStages);
  }
  if (candidate.zero) parts.push_back(llvm::formatv("zero {0}", *candidate.zero));
  if (proposal.isFitted) {
    parts.emplace_back("recomputed to fit");
  } else if (const size_t count = recomputedLayers(proposal, graph).size(); count > 0) {
    parts.push_back(llvm::formatv("{0} of {1} layers recomputed", count, graph.layers.size()));
  }
  if (!proposal.variation.empty()) parts.push_back(proposal.variation);
  return llvm::join(parts, ", ");
}

}  // namespace meshwright
