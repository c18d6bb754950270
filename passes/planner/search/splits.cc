#include <numeric>

#include "passes/planner/search/nodes.h"

namespace meshwright::planner {
namespace {

using nn::FactorRule;

constexpr size_t kMostSplits = 12;

const FactorRule::Window* windowOf(const FactorRule& rule, int factor) {
  for (const FactorRule::Window& window : rule.windows) {
    for (const auto& side :
         llvm::concat<const FactorRule::Window::Side>(ArrayRef(window.wide), window.narrow)) {
      if (llvm::is_contained(rule.tensors[side.tensor][side.dim], factor)) return &window;
    }
  }
  return nullptr;
}

bool hasFactor(const FactorRule& rule, size_t tensor, int factor) {
  return llvm::any_of(rule.tensors[tensor],
                      [&](const FactorRule::Dim& dim) { return llvm::is_contained(dim, factor); });
}

/// The factors of a window are split together, and the wide one stands for them.
Split splitOf(const Node& node, int factor, int64_t outer, int64_t size) {
  const FactorRule& rule = node.rule;
  const FactorRule::Window* window = factor < 0 ? nullptr : windowOf(rule, factor);
  if (window) {
    factor = rule.tensors[window->wide.tensor][window->wide.dim][0];
    outer = 1;
    size = rule.factors[factor].size;
  }
  Split split{factor, outer, size};
  split.isPartial = factor >= 0;
  std::vector<Cut> cuts(rule.tensors.size());
  for (auto [cut, dims] : llvm::zip_equal(cuts, rule.tensors)) {
    for (auto [dim, factors] : llvm::enumerate(dims)) {
      for (int64_t before = 1; const int each : factors) {
        if (window ? windowOf(rule, each) == window : each == factor) {
          cut = {static_cast<int>(dim), before * outer, window ? rule.factors[each].size : size};
          split.isPartial &= rule.factors[each].kind == FactorRule::Kind::Reduced;
        }
        before *= rule.factors[each].size;
      }
    }
  }
  if (cuts.size() > node.operands.size()) split.result = cuts.back();
  cuts.resize(node.operands.size());
  split.operands = std::move(cuts);
  if (window) {
    int64_t reach = window->reach - 1;
    for (const auto& side : window->narrow) reach = std::max(reach, std::abs(side.offset));
    split.halo = std::min(1.0, static_cast<double>(reach) / static_cast<double>(size));
  }
  if (std::holds_alternative<Product>(node.op.work) && factor >= 0) {
    if (!hasFactor(rule, 1, factor)) split.extent = &Product::m;
    if (!hasFactor(rule, 0, factor)) split.extent = &Product::n;
    if (split.isPartial) split.extent = &Product::k;
  }
  // A ring keeps the probabilities that tiled attention computes again.
  const auto* attention = std::get_if<Attention>(&node.op.work);
  if (attention && node.op.hasGradient && factor >= 0 && split.operands[1].isWhole()) {
    split.keptBytes = sizeof(float) * attention->batch * attention->queries * attention->keys;
  }
  return split;
}

class SplitFinder {
 public:
  SplitFinder(Graph& graph, ArrayRef<const Node*> originals)
      : graph_(graph), originals_(originals) {}

  void addOwn(int index) {
    Op& op = graph_.ops[index];
    const Node& node = *originals_[index];
    op.splits.push_back(splitOf(node, -1, 1, 1));
    if (op.role == Op::Role::Fork) op.splits.emplace_back(op.splits[0]).sumsGradients = true;
    for (auto [factor, each] : llvm::enumerate(node.rule.factors)) {
      if (each.size > 1 && each.kind != FactorRule::Kind::Whole) {
        add(index, splitOf(node, static_cast<int>(factor), 1, each.size));
      }
    }
  }

  /// The split of an op that gives its tensor at `position` this cut; 0 if there is none.
  int follow(int index, size_t position, const Cut& cut) {
    const Node& node = *originals_[index];
    if (cut.isWhole()) return 0;
    for (int64_t before = 1; const int factor : node.rule.tensors[position][cut.dim]) {
      const auto [size, kind] = node.rule.factors[factor];
      if (cut.outer >= before * size) {
        before *= size;
        if (before == 0) return 0;
        continue;
      }
      const int64_t outer = cut.outer / before;
      if (cut.outer % before != 0 || size % outer != 0 || kind == FactorRule::Kind::Whole) return 0;
      const int64_t common = std::gcd(cut.size, size / outer);
      return common > 1 ? add(index, splitOf(node, factor, outer, common)) : 0;
    }
    return 0;
  }

  void followRows() {
    for (auto [index, op] : llvm::enumerate(graph_.ops)) {
      if (op.role != Op::Role::Input || op.shape.empty() || op.shape[0] != graph_.rows) continue;
      op.byRows = follow(static_cast<int>(index), 0, {0, 1, graph_.rows});
    }
    // Edges are in the order of their users' first appearances.
    for (const Edge& edge : graph_.edges) {
      const Cut cut = graph_.ops[edge.from].splits[graph_.ops[edge.from].byRows].result;
      int& byRows = graph_.ops[edge.to].byRows;
      if (byRows == 0) byRows = follow(edge.to, edge.operand, cut);
    }
  }

  void spread() {
    while (std::exchange(hasGrown_, false)) {
      for (const Edge& edge : graph_.edges) {
        const size_t result = originals_[edge.from]->operands.size();
        for (const size_t index : llvm::seq(graph_.ops[edge.from].splits.size())) {
          follow(edge.to, edge.operand, Cut(graph_.ops[edge.from].splits[index].result));
        }
        for (const size_t index : llvm::seq(graph_.ops[edge.to].splits.size())) {
          follow(edge.from, result, Cut(graph_.ops[edge.to].splits[index].operands[edge.operand]));
        }
      }
    }
  }

 private:
  int add(int index, Split split) {
    std::vector<Split>& splits = graph_.ops[index].splits;
    const auto known = llvm::find_if(
        splits, [&](const Split& each) { return each.isAlong(split) && each.size == split.size; });
    if (known != splits.end()) return static_cast<int>(known - splits.begin());
    if (splits.size() >= kMostSplits) return 0;
    splits.push_back(std::move(split));
    hasGrown_ = true;
    return static_cast<int>(splits.size()) - 1;
  }

  Graph& graph_;
  ArrayRef<const Node*> originals_;
  bool hasGrown_ = false;
};

}  // namespace

void findSplits(Graph& graph, ArrayRef<const Node*> originals) {
  SplitFinder finder(graph, originals);
  for (const int index : llvm::seq(static_cast<int>(graph.ops.size()))) finder.addOwn(index);
  finder.followRows();
  finder.spread();
}

}  // namespace meshwright::planner
