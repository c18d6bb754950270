#include "frontend/onnx/device_mesh.h"

#include <set>

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostAxes = 4;
/// Trying a mesh looks at each device of each placement. The search ends after so many.
constexpr int64_t kMostDevicesVisited = 1 << 21;

bool areApart(ArrayRef<Shape> sets) {
  std::set<int64_t> all;
  for (const Shape& set : sets) all.insert(set.begin(), set.end());
  return all.size() == sets.size() * sets[0].size() &&
         llvm::all_of(sets, [&](const Shape& set) { return set.size() == sets[0].size(); });
}

/// The devices of each stage; one set of all if the stages share some. A stage that names none gets
/// the next that are free.
SmallVector<Shape> stageDevices(const DeviceConfiguration& configuration) {
  std::map<int64_t, Shape> named;
  for (const NodeDevices& node : configuration.nodes) {
    if (!node.stage) continue;
    Shape& own = named[*node.stage];
    if (own.empty() && !node.placements.empty()) own = node.placements[0].devices();
  }
  const Shape all = range(0, configuration.devices);
  if (named.size() < 2) return {all};
  int64_t count = std::min<int64_t>(std::ssize(named), configuration.devices);
  while (configuration.devices % count != 0) --count;
  size_t width = configuration.devices / count;
  Shape free = all;
  for (const Shape& own : llvm::make_second_range(named)) {
    if (!own.empty()) width = own.size();
    llvm::erase_if(free, [&](int64_t device) { return llvm::binary_search(own, device); });
  }
  SmallVector<Shape> sets;
  for (Shape& own : llvm::make_second_range(named)) {
    if (own.empty() && free.size() >= width) {
      own.assign(free.begin(), free.begin() + width);
      free.erase(free.begin(), free.begin() + width);
    }
    if (!own.empty() && !llvm::is_contained(sets, own)) sets.push_back(own);
  }
  return areApart(sets) && free.empty() ? sets : SmallVector<Shape>{all};
}

/// The ways to write `size` as a product of `count` factors above 1, after those of `front`.
void addFactorizations(int64_t size, size_t count, Shape front, std::vector<Shape>& all) {
  if (count == 0 && size == 1) all.push_back(front);
  for (int64_t factor = 2; count > 0 && factor <= size; ++factor) {
    if (size % factor != 0) continue;
    front.push_back(factor);
    addFactorizations(size / factor, count - 1, front, all);
    front.pop_back();
  }
}

/// One of each way in which the nodes deal out a tensor.
std::vector<const Placement*> distinctPlacements(const DeviceConfiguration& configuration) {
  std::set<std::pair<Shape, SmallVector<Shape>>> seen;
  std::vector<const Placement*> distinct;
  for (const NodeDevices& node : configuration.nodes) {
    for (const Placement& placement : node.placements) {
      const Shape shards = llvm::map_to_vector(placement.cuts, [](auto cut) { return cut.shards; });
      if (seen.emplace(shards, placement.holders).second) distinct.push_back(&placement);
    }
  }
  return distinct;
}

/// A stage's `devices` in the order of the finest placement on them.
Shape inListedOrder(const Shape& devices, ArrayRef<const Placement*> placements) {
  Shape order = devices;
  size_t finest = 1;
  for (const Placement* placement : placements) {
    Shape listed;
    for (const Shape& holders : placement->holders) listed.append(holders);
    if (placement->holders.size() > finest && listed.size() == devices.size() &&
        placement->devices() == devices) {
      finest = placement->holders.size();
      order = listed;
    }
  }
  return order;
}

DeviceMesh makeMesh(MLIRContext* context, int64_t stages, ArrayRef<int64_t> inner, Shape ranks) {
  SmallVector<StringAttr> names;
  Shape sizes(stages > 1 ? 1 : 0, stages);
  if (stages > 1) names.push_back(StringAttr::get(context, "pp"));
  for (auto [index, size] : llvm::enumerate(inner)) {
    names.push_back(StringAttr::get(context, "d" + Twine(index)));
    sizes.push_back(size);
  }
  if (llvm::is_sorted(ranks)) ranks.clear();
  return {dist::MeshAttr::get(context, names, sizes, ranks),
          stages > 1 ? std::optional(0) : std::nullopt};
}

}  // namespace

std::optional<SmallVector<Shape>> DeviceMesh::axesOf(const Placement& placement) const {
  const ArrayRef<int64_t> sizes = mesh.getSizes();
  std::map<Shape, int64_t> shardAt;
  std::set<int64_t> stages;
  for (auto [shard, holders] : llvm::enumerate(placement.holders)) {
    for (const int64_t device : holders) {
      std::optional<Shape> at = mesh.getCoordinatesOf(device);
      if (!at) return std::nullopt;
      if (stageAxis) stages.insert(std::exchange((*at)[*stageAxis], 0));
      if (!shardAt.try_emplace(*at, shard).second) return std::nullopt;
    }
  }
  if (stages.size() > 1 ||
      std::ssize(shardAt) != mesh.getRankCount() / (stageAxis ? sizes[*stageAxis] : 1)) {
    return std::nullopt;
  }
  // The shard's number must be a numeral whose digits are coordinates.
  std::map<int64_t, int64_t> axisByStep;
  for (const int axis : llvm::seq(static_cast<int>(sizes.size()))) {
    Shape next(sizes.size(), 0);
    next[axis] = 1;
    if (shardAt.contains(next) && shardAt[next] != 0) axisByStep[shardAt[next]] = axis;
  }
  for (const auto& [at, shard] : shardAt) {
    int64_t numeral = 0;
    for (auto [step, axis] : axisByStep) numeral += step * at[axis];
    if (numeral != shard) return std::nullopt;
  }
  SmallVector<Shape> axes(placement.cuts.size());
  int64_t step = 1;
  for (auto [cut, own] : llvm::zip(llvm::reverse(placement.cuts), llvm::reverse(axes))) {
    const int64_t end = step * cut.shards;
    for (; step < end && axisByStep.contains(step); step *= sizes[own[0]]) {
      own.insert(own.begin(), axisByStep[step]);
    }
    if (step != end) return std::nullopt;
  }
  return axes;
}

void inferStages(DeviceConfiguration& configuration) {
  SmallVector<Shape> sets;
  for (const NodeDevices& node : configuration.nodes) {
    if (node.stage) return;
    if (node.placements.empty()) continue;
    const Shape own = node.placements[0].devices();
    if (!llvm::is_contained(sets, own)) sets.push_back(own);
  }
  if (sets.size() < 2 || !areApart(sets)) return;
  for (NodeDevices& node : configuration.nodes) {
    if (node.placements.empty()) continue;
    node.stage = llvm::find(sets, node.placements[0].devices()) - sets.begin();
  }
}

DeviceMesh meshFor(const DeviceConfiguration& configuration, MLIRContext* context) {
  const SmallVector<Shape> stages = stageDevices(configuration);
  const std::vector<const Placement*> placements = distinctPlacements(configuration);
  std::array<Shape, 2> orders;
  for (const Shape& devices : stages) {
    orders[0].append(devices);
    orders[1].append(inListedOrder(devices, placements));
  }
  std::vector<Shape> grids;
  for (const size_t axes : llvm::seq(kMostAxes + 1)) {
    addFactorizations(std::ssize(stages[0]), axes, {}, grids);
  }
  DeviceMesh best;
  int64_t most = -1;
  int64_t visited = 0;
  for (const Shape& ranks : orders) {
    for (const Shape& grid : grids) {
      const DeviceMesh tried = makeMesh(context, std::ssize(stages), grid, ranks);
      const int64_t expressed = llvm::count_if(
          placements, [&](const Placement* each) { return tried.axesOf(*each).has_value(); });
      if (expressed == std::ssize(placements)) return tried;
      if (expressed > most) std::tie(best, most) = std::pair(tried, expressed);
      visited += configuration.devices * std::ssize(placements);
      if (visited > kMostDevicesVisited) return best;
    }
  }
  return best;
}

DeviceMesh withStageAxis(dist::MeshAttr mesh, const DeviceConfiguration& configuration) {
  const SmallVector<Shape> stages = stageDevices(configuration);
  for (const int axis : llvm::seq(static_cast<int>(mesh.getSizes().size()))) {
    const auto liesAtItsNumber = [&](const auto& stage) {
      return llvm::all_of(stage.value(), [&](int64_t device) {
        const std::optional<Shape> at = mesh.getCoordinatesOf(device);
        return at && std::cmp_equal((*at)[axis], stage.index());
      });
    };
    if (stages.size() > 1 && llvm::all_of(llvm::enumerate(stages), liesAtItsNumber)) {
      return {mesh, axis};
    }
  }
  return {mesh};
}

}  // namespace meshwright::onnx_import
