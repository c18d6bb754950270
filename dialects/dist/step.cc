#include "dialects/dist/step.h"

#include "dialects/dist/remembered.h"

namespace meshwright::dist {
namespace {

using Kind = Step::Kind;

Axes without(Axes axes, const Axes& removed) {
  std::erase_if(axes, [&](int axis) { return llvm::is_contained(removed, axis); });
  return axes;
}

Axes inOrder(ArrayRef<Axes> byDim) {
  Axes axes;
  for (const Axes& each : byDim) llvm::append_range(axes, each);
  return axes;
}

/// A step within the groups along some axes of one mesh.
std::optional<Step> alongAxes(const Sharding& from, const Sharding& to) {
  const ArrayRef<int64_t> mesh = from.mesh.getSizes();
  std::vector<Axes> gatheredByDim;
  std::vector<Axes> splitByDim;
  for (auto [before, after] : llvm::zip_equal(from.dims, to.dims)) {
    const std::optional<Axes> lost = axesBeyond(mesh, before, after);
    const std::optional<Axes> gained = lost ? Axes() : axesBeyond(mesh, after, before);
    if (!gained) return std::nullopt;
    gatheredByDim.push_back(lost.value_or(Axes()));
    splitByDim.push_back(*gained);
  }
  const Axes gathered = inOrder(gatheredByDim);
  const Axes split = inOrder(splitByDim);
  const auto stepIf = [&](bool fits, Kind kind, const Axes& axes) {
    return fits ? std::optional(Step{kind, axes, gatheredByDim, splitByDim}) : std::nullopt;
  };

  const Axes reduced = without(from.partial, to.partial);
  const Axes added = without(to.partial, from.partial);
  const bool changesKind =
      !from.partial.empty() && !to.partial.empty() && from.reduction != to.reduction;
  if (!added.empty() || changesKind) {
    return stepIf(reduced.empty() && split.empty() && without(gathered, added).empty() &&
                      (!changesKind || isConvertible(from.reduction, to.reduction)),
                  Kind::MakePartial, added);
  }
  if (!reduced.empty()) {
    if (split.empty()) return stepIf(gathered.empty(), Kind::AllReduce, reduced);
    return stepIf(gathered.empty() && std::ranges::is_permutation(split, reduced),
                  Kind::ReduceScatter, split);
  }
  if (gathered.empty()) return stepIf(true, Kind::LocalSlice, split);
  if (split.empty()) return stepIf(true, Kind::AllGather, gathered);
  return stepIf(std::ranges::is_permutation(split, gathered), Kind::AllToAll, gathered);
}

bool haveSameBlocks(const DimLayout& a, const DimLayout& b) {
  return std::ranges::equal(a, b, [](const Factor& left, const Factor& right) {
    return left.size == right.size && left.blocks == right.blocks;
  });
}

}  // namespace

std::optional<Step> Step::between(const Sharding& from, const Sharding& to) {
  if (from == to) return std::nullopt;
  if (from.mesh == to.mesh) {
    if (std::optional<Step> step = alongAxes(from, to)) return step;
  }
  if (from.reduction != to.reduction ||
      extentOf(from.mesh.getSizes(), from.partial) != extentOf(to.mesh.getSizes(), to.partial)) {
    return std::nullopt;
  }
  const bool isOneToOne = from.mesh.getRankCount() == to.mesh.getRankCount() &&
                          std::ranges::equal(from.dims, to.dims, haveSameBlocks);
  return Step{isOneToOne ? Kind::Permute : Kind::SendRecv};
}

const std::optional<Step>& stepBetween(const Interned& from, const Interned& to) {
  return remembered(from.mesh.getContext(), Facts(&from, &to),
                    [&] { return Step::between(from, to); });
}

bool isConvertible(nn::Reduction from, nn::Reduction to) {
  const auto adds = [](nn::Reduction kind) {
    return kind == nn::Reduction::Sum || kind == nn::Reduction::Avg;
  };
  return from == to || (adds(from) && adds(to));
}

}  // namespace meshwright::dist
