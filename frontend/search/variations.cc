// Small changes to a proposal, whose worth only the simulator can tell.
#include "frontend/search/contest.h"

namespace meshwright {
namespace {

using planner::Axis;
using planner::Graph;
using planner::Layout;
using planner::Op;

class Variations {
 public:
  Variations(const Proposal& base, const SearchProblem& problem) : base_(base), problem_(problem) {}

  void ofSettings() {
    if (base_.marksInnerValues) add("").marksInnerValues = false;
    const bool divides = std::ranges::any_of(base_.candidate.layout->axes, &Axis::dividesState);
    if (divides && problem_.graph.trains && !problem_.space.zero &&
        base_.candidate.zero.value_or(0) <= 1) {
      add("").candidate.zero = std::nullopt;
      add("").candidate.zero = 0;
    }
    if (!base_.isFitted || !problem_.space.mayRecompute) return;
    for (const double share : {0.5, 1.0}) {
      Proposal& named = add("");
      named.isFitted = false;
      named.recomputed = share;
    }
  }

  /// Caches may favour a size that the estimates do not.
  void ofMicroBatches() {
    const plan::Pipeline& fixed = problem_.space.pipeline;
    if (fixed.has_micro_batches() || fixed.loss() != "exact" || !fixed.table().empty()) return;
    const int64_t count = base_.candidate.microBatches;
    if (2 * count <= problem_.graph.rows) add("").candidate.microBatches = 2 * count;
    if (count % 2 == 0) add("").candidate.microBatches = count / 2;
  }

  void ofCuts() {
    const pipeline::Cuts& cuts = base_.candidate.cuts;
    if (cuts.empty() || problem_.space.pipeline.has_segment()) return;
    for (const size_t index : llvm::seq<size_t>(1, cuts.size() - 1)) {
      for (const int64_t moved : {cuts[index] - 1, cuts[index] + 1}) {
        if (moved <= cuts[index - 1] || moved >= cuts[index + 1]) continue;
        add("cut before " + problem_.graph.layers[moved].path).candidate.cuts[index] = moved;
      }
    }
  }

  /// Each input and matrix whole, or split along another dimension. The largest come first.
  void ofSources() {
    const Graph& graph = problem_.graph;
    llvm::MapVector<int, std::string> sources;
    for (const Graph::Name& name : ArrayRef(graph.names).take_front(problem_.sourceCount)) {
      if (name.op < 0) continue;
      const Op& op = graph.ops[name.op];
      if (op.role == Op::Role::Input || op.shape.size() > 1)
        sources.try_emplace(name.op, name.text);
    }
    auto sorted = sources.takeVector();
    llvm::stable_sort(sorted, [&](const auto& a, const auto& b) {
      return graph.ops[a.first].bytes > graph.ops[b.first].bytes;
    });
    // A repeated layer has been solved as a whole, and one change would only break its pattern.
    for (const auto& [op, name] : sorted) {
      if (graph.ops[op].count == 1) ofSource(op, name);
    }
  }

  std::vector<Proposal> found;

 private:
  /// The words take the place of any earlier ones that begin with `replaced`.
  Proposal& add(const std::string& variation, StringRef replaced = {}) {
    Proposal& added = found.emplace_back(base_);
    SmallVector<StringRef> parts;
    StringRef(base_.variation).split(parts, ", ", -1, /*KeepEmpty=*/false);
    if (!replaced.empty())
      llvm::erase_if(parts, [&](StringRef part) { return part.starts_with(replaced); });
    if (!variation.empty()) parts.push_back(variation);
    added.variation = llvm::join(parts, ", ");
    if (!added.original) added.original = base_.candidate.layout;
    return added;
  }

  void ofSource(int index, const std::string& name) {
    const Op& op = problem_.graph.ops[index];
    const Layout& layout = *base_.candidate.layout;
    for (auto [position, axis] : llvm::enumerate(layout.axes)) {
      if (axis.use == planner::Use::Stages || axis.size == 1) continue;
      for (auto [choice, split] : llvm::enumerate(op.splits)) {
        const planner::Cut& cut = split.result;
        const bool isPlain = cut.isWhole() || cut.size == op.shape[cut.dim];
        if (!isPlain || cut.dim == op.splits[axis.splits[index]].result.dim) continue;
        auto changed = std::make_shared<Layout>(layout);
        changed->axes[position].splits[index] = static_cast<int>(choice);
        const std::string how =
            cut.isWhole() ? " left open" : " split along " + std::to_string(cut.dim);
        Proposal& added = add(name + how, name + " ");
        added.candidate.layout = std::move(changed);
        added.oddities += cut.isWhole() ? 0 : 1;
      }
    }
  }

  const Proposal& base_;
  const SearchProblem& problem_;
};

}  // namespace

std::vector<Proposal> variationsOf(const Proposal& base, const SearchProblem& problem) {
  Variations variations(base, problem);
  variations.ofMicroBatches();
  variations.ofSettings();
  variations.ofCuts();
  if (problem.space.mayMark && problem.graph.size <= kSmallModel) variations.ofSources();
  return std::move(variations.found);
}

}  // namespace meshwright
