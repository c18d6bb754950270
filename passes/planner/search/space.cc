#include "passes/planner/search/space.h"

#include <numeric>
#include <set>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright::planner {
namespace {

constexpr size_t kMostOrderedAxes = 4;
/// With more axes than this, each has fewer uses.
constexpr size_t kMostVariedAxes = 3;

/// An axis whose size or use is still to be chosen.
struct Slot {
  std::string name;
  int64_t size = 0;
  std::vector<Use> uses;
};

/// Whether the pipeline's fields make sense only with stages.
bool needsStages(const plan::Pipeline& pipeline) {
  return pipeline.has_axis() || pipeline.table_size() > 1 || pipeline.virtual_stages() > 1 ||
         pipeline.segment() != "balanced";
}

std::vector<Use> usesOf(const Space::NamedAxis& axis, const Space& space) {
  if (axis.name == space.pipeline.axis()) return {Use::Stages};
  if (axis.size == 1) return {Use::Copies};
  if (!space.mayMark) return {Use::Anything};
  std::vector<Use> uses{Use::Batch, Use::LeanWeights};
  if (space.axes.size() <= kMostVariedAxes) {
    uses.insert(uses.end(), {Use::Context, Use::Weights, Use::LeanestWeights, Use::Anything});
  }
  if (axis.isMarked || space.isZeroAxis(axis.name)) return uses;
  uses.push_back(Use::Copies);
  if (space.isMeshFixed && !space.pipeline.has_axis()) uses.push_back(Use::Stages);
  return uses;
}

/// Stages come first and weights last, where the links are fastest.
std::vector<Slot> slotsOf(const Space& space) {
  std::vector<Slot> slots;
  const auto isSpokenFor = [&](bool Space::NamedAxis::* what) {
    return std::ranges::any_of(space.axes, what);
  };
  if (!space.isMeshFixed && !space.pipeline.has_axis()) slots.push_back({"", 0, {Use::Stages}});
  if (!space.isMeshFixed && !isSpokenFor(&Space::NamedAxis::splitsInputs)) {
    slots.push_back({"", 0, {Use::Batch}});
    slots.push_back({"", 0, {Use::Context}});
  }
  for (const Space::NamedAxis& axis : space.axes) {
    slots.push_back({axis.name, axis.size, usesOf(axis, space)});
  }
  if (!space.isMeshFixed && !isSpokenFor(&Space::NamedAxis::splitsWeights)) {
    slots.push_back(
        {"", 0, {Use::Weights, Use::LeanWeights, Use::LeanestWeights, Use::Anything, Use::Copies}});
  }
  return slots;
}

class LayoutFinder {
 public:
  LayoutFinder(const Space& space, const Graph& graph, const CostModel& model)
      : space_(space), graph_(graph), model_(model), slots_(slotsOf(space)) {}

  std::vector<Layout> run() {
    // The second round takes what is merely possible, such as a user's axis of one rank.
    for (const bool isStrict : {true, false}) {
      isStrict_ = isStrict;
      if (found_.empty()) extend(0, space_.ranks);
    }
    return std::move(found_);
  }

 private:
  void extend(size_t index, int64_t ranks) {
    if (index == slots_.size()) {
      if ((ranks == 1 || space_.isMeshFixed) && isWorthSolving()) solve(partial_);
      return;
    }
    const Slot& slot = slots_[index];
    for (int64_t size = 1; size <= ranks; ++size) {
      if (ranks % size != 0 || (slot.size != 0 && size != slot.size)) continue;
      if (size == 1 && slot.name.empty()) {
        extend(index + 1, ranks);
        continue;
      }
      if (size == 1 && slot.size == 0 && isStrict_) continue;
      for (const Use use : slot.uses) {
        partial_.axes.push_back({slot.name, size, use});
        extend(index + 1, ranks / size);
        partial_.axes.pop_back();
      }
    }
  }

  bool isWorthSolving() const {
    const auto staged = std::ranges::count(partial_.axes, Use::Stages, &Axis::use);
    if (staged > 1) return false;
    if (!isStrict_) return true;
    if (partial_.stages() > std::ssize(graph_.layers)) return false;
    if (staged == 0 && needsStages(space_.pipeline)) return false;
    int64_t batch = 1;
    for (const Axis& axis : partial_.axes) {
      if (!axis.name.empty()) continue;
      if (axis.use == Use::Batch) batch = axis.size;
      // Samples are the cheapest thing to split, for as long as there are any.
      if (axis.use == Use::Context && 2 * batch <= graph_.rows &&
          graph_.rows >= batch * axis.size) {
        return false;
      }
      const bool isAlone = std::ssize(partial_.axes) == staged + 1;
      if ((axis.use == Use::Anything || axis.use == Use::Copies) && !isAlone) return false;
    }
    return true;
  }

  bool splits(const Axis& axis, llvm::function_ref<bool(const Op&, const Split&)> counts) const {
    return llvm::any_of(llvm::zip_equal(graph_.ops, axis.splits), [&](auto pair) {
      const auto& [op, choice] = pair;
      return !op.splits[choice].isWhole() && counts(op, op.splits[choice]);
    });
  }

  /// The customary name for what the axis does; empty if it does nothing.
  std::string nameFor(const Axis& axis) const {
    if (axis.use == Use::Stages) return "pp";
    if (axis.use == Use::Copies) return "copies";
    const auto isWeight = [](const Op& op, const Split& /*split*/) {
      return op.role == Op::Role::Parameter;
    };
    const auto isRows = [](const Op& op, const Split& split) {
      return op.role == Op::Role::Input && split.result.dim == 0;
    };
    if (axis.use == Use::Batch) return splits(axis, isRows) ? "dp" : "";
    // With hardly a weight split, it is data parallelism in disguise.
    constexpr double kSlightShare = 0.05;
    if (axis.use == Use::Anything && splitShareOfWeights(axis, graph_) < kSlightShare) return "";
    if (splits(axis, isWeight)) return "tp";
    if (splits(axis, isRows)) return "dp";
    return splits(axis, [](const Op& op, const Split& /*split*/) { return op.isSource(); }) ? "cp"
                                                                                            : "";
  }

  void solve(Layout layout) {
    chooseSplits(layout, graph_, model_);
    std::vector<std::tuple<std::string, int64_t, bool, std::vector<int>>> key;
    for (Axis& axis : layout.axes) {
      if (space_.zero && space_.zero->has_axis()) axis.dividesState = space_.isZeroAxis(axis.name);
      if (axis.name.empty()) {
        std::string name = nameFor(axis);
        if (name.empty()) return;
        while (std::ranges::count(layout.axes, name, &Axis::name) > 0) name += "2";
        axis.name = name;
      }
      key.emplace_back(axis.name, axis.size, axis.use == Use::Stages, axis.splits);
    }
    if (seen_.insert(std::move(key)).second) found_.push_back(std::move(layout));
  }

  const Space& space_;
  const Graph& graph_;
  const CostModel& model_;
  std::vector<Slot> slots_;
  bool isStrict_ = true;
  Layout partial_;
  std::vector<Layout> found_;
  std::set<std::vector<std::tuple<std::string, int64_t, bool, std::vector<int>>>> seen_;
};

}  // namespace

bool Space::isZeroAxis(const std::string& name) const {
  return zero && !name.empty() &&
         llvm::any_of(llvm::split(zero->axis(), '*'),
                      [&](llvm::StringRef each) { return each.trim() == name; });
}

std::vector<Layout> findLayouts(const Space& space, const Graph& graph, const CostModel& model) {
  return LayoutFinder(space, graph, model).run();
}

std::vector<AxisOrder> ordersOf(const Layout& layout, const Space& space, const CostModel& model) {
  AxisOrder order(layout.axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<AxisOrder> orders{order};
  if (space.isMeshFixed || space.ranks <= model.ranksPerNode() || order.size() > kMostOrderedAxes) {
    return orders;
  }
  while (std::ranges::next_permutation(order).found) orders.push_back(order);
  return orders;
}

}  // namespace meshwright::planner
