#include "frontend/search/rules.h"

#include "frontend/plan/named_values.h"
#include "frontend/plan/plan_file.h"
#include "frontend/search/globs.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/planner/search/op_costs.h"

namespace meshwright {
namespace {

using planner::Axis;
using planner::Cut;
using planner::Graph;
using planner::Layout;
using planner::Op;

struct AxisCut {
  Cut cut;
  const Axis* axis;
};

/// "dp*tp" where that gives the same blocks, and otherwise factors, as in "(3, 768:tp)".
std::string entryFor(SmallVector<AxisCut> cuts, int64_t size) {
  if (cuts.empty()) return "_";
  llvm::stable_sort(cuts,
                    [](const AxisCut& a, const AxisCut& b) { return a.cut.outer < b.cut.outer; });
  struct Factor {
    int64_t size;
    std::string axes;
    int64_t ranks = 1;
  };
  SmallVector<Factor> factors;
  int64_t covered = 1;
  for (const auto& [cut, axis] : cuts) {
    if (cut.outer % covered == 0) {
      if (cut.outer > covered) factors.push_back({cut.outer / covered});
      factors.push_back({cut.size, axis->name, axis->size});
      covered = cut.outer * cut.size;
    } else {
      factors.back().axes += "*" + axis->name;
      factors.back().ranks *= axis->size;
    }
  }
  if (factors.back().size % factors.back().ranks == 0) {
    factors.back().size *= size / covered;
  } else if (covered < size) {
    factors.push_back({size / covered});
  }
  if (factors.size() == 1) return factors[0].axes;
  const auto text = [](const Factor& each) {
    return std::to_string(each.size) + (each.axes.empty() ? "" : ":" + each.axes);
  };
  return "(" + llvm::join(llvm::map_range(factors, text), ", ") + ")";
}

/// Empty if the op's result is whole.
std::string specOf(int index, const Layout& layout, const Graph& graph) {
  const Op& op = graph.ops[index];
  SmallVector<std::string> entries;
  for (auto [dim, size] : llvm::enumerate(op.shape)) {
    SmallVector<AxisCut> cuts;
    for (const Axis& axis : layout.axes) {
      const Cut& cut = op.splits[axis.splits[index]].result;
      if (std::cmp_equal(cut.dim, dim)) cuts.push_back({cut, &axis});
    }
    entries.push_back(entryFor(cuts, size));
  }
  if (llvm::all_of(entries, [](const std::string& entry) { return entry == "_"; })) return "";
  const size_t shown = op.role == Op::Role::Parameter ? 2 : 1;
  while (entries.size() > shown && entries.back() == "_") entries.pop_back();
  return llvm::join(entries, ", ");
}

/// Ops that one axis splits, and between which nothing moves. One mark reaches all of them.
struct Region {
  DenseSet<int> ops;
  bool isMarked = false;
  bool hasProduct = false;
  bool scattersSum = false;

  /// Propagation reduces a sum whole unless it is told otherwise.
  bool needsMark() const { return !isMarked || (scattersSum && !hasProduct); }
};

class RuleWriter {
 public:
  RuleWriter(const Layout& layout, const Graph& graph, size_t sourceCount)
      : layout_(layout), graph_(graph), sourceCount_(sourceCount) {
    for (auto [index, name] : llvm::enumerate(graph.names)) {
      const std::string spec = name.op < 0 ? "" : specOf(name.op, layout, graph);
      const auto [entry, isNew] = specs_.try_emplace(name.text, spec);
      if (isNew) names_.push_back(name.text);
      if (entry->second != spec) entry->second.clear();
      if (index < sourceCount) sources_.push_back(name.text);
      // Vectors, such as biases, follow their neighbours.
      if (index < sourceCount && !spec.empty() &&
          (graph.ops[name.op].role == Op::Role::Input || graph.ops[name.op].shape.size() > 1)) {
        marked_.insert(name.op);
      }
    }
  }

  Rules run() {
    Rules rules;
    for (const Axis& axis : layout_.axes) {
      for (const Region& region : regionsOf(axis)) {
        if (region.needsMark() && !markInnerValues(region, rules)) markVectors(region);
      }
    }
    llvm::MapVector<std::string, std::vector<std::string>, llvm::StringMap<unsigned>> bySpec;
    for (const Graph::Name& name : ArrayRef(graph_.names).take_front(sourceCount_)) {
      if (marked_.contains(name.op)) bySpec[specOf(name.op, layout_, graph_)].push_back(name.text);
    }
    for (const auto& [spec, names] : bySpec) {
      const llvm::StringSet<> allowed(llvm::from_range, names);
      for (const std::string& pattern : patternsFor(names, allowed, sources_)) {
        add(rules.ofSources, pattern, spec);
      }
    }
    return rules;
  }

 private:
  static void add(std::vector<plan::Plan::Shard>& rules, const std::string& match,
                  const std::string& spec) {
    plan::Plan::Shard& rule = rules.emplace_back();
    rule.set_match(match);
    rule.set_spec(spec);
  }

  SmallVector<Region> regionsOf(const Axis& axis) const {
    const auto splitOf = [&](int op) -> auto& { return graph_.ops[op].splits[axis.splits[op]]; };
    llvm::IntEqClasses classes(graph_.ops.size());
    DenseSet<int> scattering;
    for (const planner::Edge& edge : graph_.edges) {
      const Cut& needed = splitOf(edge.to).operands[edge.operand];
      if (needed.isWhole()) continue;
      if (splitOf(edge.from).result.dim == needed.dim) classes.join(edge.from, edge.to);
      if (splitOf(edge.from).isPartial) scattering.insert(edge.to);
    }
    llvm::MapVector<unsigned, Region> regions;
    for (auto [position, op] : llvm::enumerate(graph_.ops)) {
      const auto index = static_cast<int>(position);
      if (splitOf(index).isWhole()) continue;
      Region& region = regions[classes.findLeader(index)];
      region.ops.insert(index);
      region.isMarked |= op.mark || marked_.contains(index);
      region.hasProduct |= op.work.index() > 0;
      region.scattersSum |= scattering.contains(index);
    }
    return llvm::to_vector_of<Region>(llvm::make_second_range(regions));
  }

  /// Takes the pattern that matches the most values of the region, and only ones that lie alike.
  bool markInnerValues(const Region& region, Rules& rules) {
    llvm::StringMap<int> members;
    for (const Graph::Name& name : ArrayRef(graph_.names).drop_front(sourceCount_)) {
      if (region.ops.contains(name.op) && graph_.ops[name.op].fromInputs) ++members[name.text];
    }
    std::string best;
    std::string spec;
    int most = 0;
    llvm::StringSet<> tried;
    for (const std::string& name : names_) {
      if (!members.contains(name) || specs_[name].empty()) continue;
      SmallVector<std::string> patterns = generalizationsOf(name);
      patterns.insert(patterns.begin(), name);
      for (const std::string& pattern : patterns) {
        if (!tried.insert(pattern).second) continue;
        const int count = countIfAlike(pattern, specs_[name], members);
        if (count > most) std::tie(best, spec, most) = std::tuple(pattern, specs_[name], count);
      }
    }
    const auto isBest = [&](const plan::Plan::Shard& rule) { return rule.match() == best; };
    if (most > 0 && llvm::none_of(rules.ofInnerValues, isBest))
      add(rules.ofInnerValues, best, spec);
    return most > 0;
  }

  int countIfAlike(const std::string& pattern, const std::string& spec,
                   const llvm::StringMap<int>& members) const {
    if (llvm::is_contained(names_, pattern) && !llvm::is_contained(sources_, pattern)) {
      return members.lookup(pattern);
    }
    if (!matchNames(pattern, sources_).empty()) return 0;
    int count = 0;
    for (const std::string& match : matchNames(pattern, names_)) {
      if (isLayerOutput(match) != isLayerOutput(pattern)) continue;
      if (specs_.lookup(match) != spec) return 0;
      count += members.lookup(match);
    }
    return count;
  }

  void markVectors(const Region& region) {
    for (const Graph::Name& name : ArrayRef(graph_.names).take_front(sourceCount_)) {
      if (region.ops.contains(name.op)) marked_.insert(name.op);
    }
  }

  const Layout& layout_;
  const Graph& graph_;
  size_t sourceCount_;
  std::vector<std::string> names_;
  std::vector<std::string> sources_;
  llvm::StringMap<std::string> specs_;  // Empty for a name that cannot be marked.
  DenseSet<int> marked_;
};

}  // namespace

Rules rulesFor(const Layout& layout, const Graph& graph, size_t sourceCount) {
  return RuleWriter(layout, graph, sourceCount).run();
}

}  // namespace meshwright
