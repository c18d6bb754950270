#include "passes/planner/search/layout.h"

#include <numeric>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "passes/planner/search/elimination.h"
#include "passes/planner/search/op_costs.h"

namespace meshwright::planner {
namespace {

/// Settles ties, in favour of an op's earlier splits. A share of the step's time.
constexpr double kTieBreak = 1e-10;
/// A weight that is stored in parts and gathered is ZeRO's business, unless the user asks for it.
constexpr double kGatheredWeightPenalty = 1e3;

/// How many steps' time all of the model's state is worth, and likewise its kept activations.
double memoryPriceOf(Use use) {
  constexpr double kHighPrice = 30;
  if (use == Use::LeanestWeights) return kHighPrice;
  return use == Use::LeanWeights ? 1 : 0;
}

bool respects(const Mark& mark, const Cut& cut, const std::string& axis) {
  for (auto [dim, axes] : llvm::enumerate(mark)) {
    if (axes && llvm::is_contained(*axes, axis)) return std::cmp_equal(cut.dim, dim);
  }
  return cut.isWhole() || !mark[cut.dim];
}

bool suits(const Op& op, const Split& split, Use use) {
  if (use == Use::Copies) return split.isWhole();
  const bool isByRows = op.byRows != 0 && split.isAlong(op.splits[op.byRows]);
  const bool keepsWeights = use == Use::Batch || use == Use::Context;
  if (keepsWeights && op.role == Op::Role::Parameter) return split.isWhole();
  if (use == Use::Batch) return isByRows || op.byRows == 0;
  return !isByRows || use == Use::Anything;
}

class AxisProblem {
 public:
  AxisProblem(const Graph& graph, const CostModel& model, llvm::ArrayRef<Axis> earlier,
              const Axis& axis, Spread spread)
      : graph_(graph), model_(model), costs_(graph, model), axis_(axis), spread_(spread) {
    double state = 0;
    double kept = 0;
    for (auto [index, op] : llvm::enumerate(graph.ops)) {
      Parts& parts = parts_.emplace_back();
      for (const Axis& other : earlier)
        parts.push_back({&op.splits[other.splits[index]], other.size});
      step_ += op.count * costs_.compute(op, parts).total();
      state += op.count * costs_.stateBytes(op) * resultShare(parts);
      kept += op.count * op.keptBytes * resultShare(parts);
      choices_.push_back(choicesFor(op));
    }
    statePrice_ = memoryPriceOf(axis.use) * step_ / std::max(state, 1.0);
    keptPrice_ = memoryPriceOf(axis.use) * step_ / std::max(kept, 1.0);
    for (const Axis& other : earlier) {
      if (other.dividesState) updaters_ *= static_cast<double>(other.size);
    }
  }

  std::vector<int> solve() const {
    Problem problem;
    for (auto [index, op, choices] : llvm::enumerate(graph_.ops, choices_)) {
      const auto guess = llvm::find_if(
          choices, [&](int choice) { return op.splits[choice].isAlong(op.splits[op.byRows]); });
      problem.variables.push_back(
          {static_cast<int>(choices.size()),
           guess == choices.end() ? 0 : static_cast<int>(guess - choices.begin())});
      Term& term = problem.terms.emplace_back(Term{{static_cast<int>(index)}, {}});
      for (const int choice : choices) term.costs.push_back(op.count * costOf(index, choice));
    }
    for (const Edge& edge : graph_.edges) {
      Term& term = problem.terms.emplace_back(Term{{edge.from}, {}});
      if (edge.to != edge.from) term.variables.push_back(edge.to);
      for (const int from : choices_[edge.from]) {
        for (const int to : choices_[edge.to]) {
          if (edge.to != edge.from || to == from) {
            term.costs.push_back(edge.count * costOf(edge, from, to));
          }
        }
      }
    }
    std::vector<int> splits = minimize(std::move(problem)).values;
    for (auto [split, choices] : llvm::zip_equal(splits, choices_)) split = choices[split];
    return splits;
  }

 private:
  /// A mark counts for more than the axis's use.
  std::vector<int> choicesFor(const Op& op) const {
    std::vector<int> choices(op.splits.size());
    std::iota(choices.begin(), choices.end(), 0);
    const auto narrow = [&](llvm::function_ref<bool(const Split&)> isAllowed) {
      std::vector<int> left = choices;
      std::erase_if(left, [&](int choice) { return !isAllowed(op.splits[choice]); });
      if (!left.empty()) choices = std::move(left);
    };
    if (op.mark)
      narrow([&](const Split& each) { return respects(*op.mark, each.result, axis_.name); });
    narrow([&](const Split& each) { return suits(op, each, axis_.use); });
    // Of splits that give the same blocks, the coarsest says most about where they may be cut.
    narrow([&](const Split& each) {
      return llvm::none_of(op.splits, [&](const Split& other) {
        return other.isAlong(each) && other.size < each.size &&
               blockShare(other.size, axis_.size) == blockShare(each.size, axis_.size);
      });
    });
    return choices;
  }

  double costOf(size_t index, int choice) const {
    const Op& op = graph_.ops[index];
    const Split& split = op.splits[choice];
    Parts parts = parts_[index];
    const double bytes = op.bytes * resultShare(parts);
    parts.push_back({&split, axis_.size});
    const double share = resultShare(parts);
    return costs_.compute(op, parts).total() + costs_.halo(op, split, bytes, spread_).total() +
           (share * statePrice_ * costs_.stateBytes(op)) +
           (share * keptPrice_ * (op.keptBytes + split.keptBytes)) +
           (kTieBreak * step_ * (split.isWhole() ? 0 : choice));
  }

  double costOf(const Edge& edge, int fromChoice, int toChoice) const {
    const Op& maker = graph_.ops[edge.from];
    const Split& from = maker.splits[fromChoice];
    const Split& to = graph_.ops[edge.to].splits[toChoice];
    const double share = resultShare(parts_[edge.from]);
    double cost = costs_.reshard(edge, from, to, maker.bytes * share, spread_).total();
    if (maker.role == Op::Role::Parameter && !maker.mark && !from.isWhole()) {
      cost *= kGatheredWeightPenalty;
    }
    const double elements = maker.elements() * share;
    const bool isReduced = costs_.reducesWeightGradient(edge, from, to);
    if (isReduced) {
      cost += model_.collective(program::Start::ALL_REDUCE, sizeof(float) * elements, spread_);
    }
    // A parameter has one edge. Ranks that reduce its gradient can share its update.
    if (maker.role == Op::Role::Parameter && maker.hasGradient) {
      const double own =
          isReduced ? 1.0 / static_cast<double>(axis_.size) : blockShare(from.size, axis_.size);
      cost += costs_.update(elements * own / updaters_);
    }
    return cost;
  }

  const Graph& graph_;
  const CostModel& model_;
  OpCosts costs_;
  const Axis& axis_;
  Spread spread_;
  std::vector<Parts> parts_;  // By op, from the earlier axes.
  std::vector<std::vector<int>> choices_;
  double step_ = 0;
  double statePrice_ = 0;
  double keptPrice_ = 0;
  double updaters_ = 1;
};

/// Whether most of the state is whole along an axis that splits an input.
bool dividesState(const Axis& axis, const Graph& graph) {
  bool splitsInput = false;
  double balance = 0;
  for (auto [op, choice] : llvm::zip_equal(graph.ops, axis.splits)) {
    const bool isWhole = op.splits[choice].isWhole();
    splitsInput |= op.role == Op::Role::Input && !isWhole;
    if (op.role == Op::Role::Parameter) balance += op.count * (isWhole ? op.bytes : -op.bytes);
  }
  return balance > 0 && (splitsInput || axis.use == Use::Copies);
}

}  // namespace

int64_t Layout::stages() const {
  const auto staged = std::ranges::find(axes, Use::Stages, &Axis::use);
  return staged == axes.end() ? 1 : staged->size;
}

double splitShareOfWeights(const Axis& axis, const Graph& graph) {
  double split = 0;
  double all = 0;
  for (auto [op, choice] : llvm::zip_equal(graph.ops, axis.splits)) {
    if (op.role != Op::Role::Parameter) continue;
    all += op.count * op.bytes;
    if (!op.splits[choice].isWhole()) split += op.count * op.bytes;
  }
  return split == 0 ? 0 : split / all;
}

std::vector<Spread> spreadsOf(const Layout& layout, const AxisOrder& order, int ranksPerNode) {
  std::vector<Spread> spreads(layout.axes.size());
  for (int64_t stride = 1; const int axis : llvm::reverse(order)) {
    const int64_t size = layout.axes[axis].size;
    stride *= size;
    const int64_t nodes = std::min(size, (stride + ranksPerNode - 1) / ranksPerNode);
    spreads[axis] = {static_cast<int>(size), static_cast<int>(nodes)};
  }
  return spreads;
}

void chooseSplits(Layout& layout, const Graph& graph, const CostModel& model) {
  AxisOrder order(layout.axes.size());
  std::iota(order.begin(), order.end(), 0);
  const std::vector<Spread> spreads = spreadsOf(layout, order, model.ranksPerNode());
  // The batch is split first, since that decides how much the other axes would have to send.
  llvm::stable_sort(order, [&](int a, int b) { return layout.axes[a].use < layout.axes[b].use; });
  std::vector<Axis> earlier;
  for (const int index : order) {
    Axis& axis = layout.axes[index];
    axis.splits.assign(graph.ops.size(), 0);
    if (axis.use == Use::Stages || axis.size == 1) continue;
    axis.splits = AxisProblem(graph, model, earlier, axis, spreads[index]).solve();
    axis.dividesState = dividesState(axis, graph);
    earlier.push_back(axis);
  }
}

}  // namespace meshwright::planner
