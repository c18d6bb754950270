#include "passes/sharding/traffic.h"

#include "passes/sharding/tiles.h"

namespace meshwright {
namespace {

using dist::Sharding;
using Kind = dist::Step::Kind;

int64_t splitExtentOf(const Sharding& sharding) {
  return dist::extentOf(sharding.mesh.getSizes(), sharding.splitAxes());
}

/// Both lists ascend.
int64_t overlapOf(ArrayRef<Run> a, ArrayRef<Run> b) {
  int64_t shared = 0;
  while (!a.empty() && !b.empty()) {
    const int64_t end = std::min(a[0].end(), b[0].end());
    shared += std::max<int64_t>(0, end - std::max(a[0].begin, b[0].begin));
    (a[0].end() == end ? a : b).consume_front();
  }
  return shared;
}

int64_t elementsOf(const Tiling& tiling, ArrayRef<int64_t> blocks) {
  int64_t count = 1;
  for (auto [runs, block] : llvm::zip(tiling.runs, blocks)) count *= lengthOf(runs[block]);
  return count;
}

/// Each rank receives what it lacks, and the holders of a tile share the sending of it.
Traffic fetching(const Sharding& from, const Sharding& to) {
  const Tiling held(from);
  const Tiling wanted(to);
  const int64_t holders = from.mesh.getRankCount() / held.tileCount();
  const int64_t copies = to.mesh.getRankCount() / wanted.tileCount();
  std::vector<double> demand(held.tileCount());
  for (const int64_t position : llvm::seq(from.mesh.getRankCount())) {
    const Shape blocks = held.blocksAt(from.mesh.getCoordinatesAt(position));
    demand[held.tileOf(blocks)] =
        static_cast<double>(elementsOf(held, blocks)) * static_cast<double>(copies);
  }
  Traffic traffic;
  for (const int64_t position : llvm::seq(to.mesh.getRankCount())) {
    const Shape blocks = wanted.blocksAt(to.mesh.getCoordinatesAt(position));
    int64_t kept = 0;
    if (const auto coordinates = from.mesh.getCoordinatesOf(to.mesh.getRankAt(position))) {
      const Shape own = held.blocksAt(*coordinates);
      kept = own.back() == blocks.back() ? 1 : 0;
      for (const size_t dim : llvm::seq(held.runs.size())) {
        kept *= overlapOf(held.runs[dim][own[dim]], wanted.runs[dim][blocks[dim]]);
      }
      demand[held.tileOf(own)] -= static_cast<double>(kept);
    }
    const auto lacking = static_cast<double>(elementsOf(wanted, blocks) - kept);
    traffic.busiest = std::max(traffic.busiest, lacking);
    traffic.total += lacking;
  }
  traffic.busiest =
      std::max(traffic.busiest, *llvm::max_element(demand) / static_cast<double>(holders));
  return traffic;
}

}  // namespace

bool isEven(const Sharding& sharding) {
  const int64_t elements = elementsIn(sharding.shape);
  const int64_t tiles = splitExtentOf(sharding);
  return elements % tiles == 0 && sharding.largestLocalElements() == elements / tiles;
}

Traffic trafficOf(const dist::Step& step, const Sharding& from, const Sharding& to) {
  if (step.kind == Kind::LocalSlice || step.kind == Kind::MakePartial) return {};
  if (step.isRouted()) return fetching(from, to);
  if (step.kind == Kind::AllReduce || (isEven(from) && isEven(to))) {
    // A rank passes on all of the larger tile but its own share. An all-reduce does so twice.
    const auto members = static_cast<double>(dist::extentOf(to.mesh.getSizes(), step.axes));
    const double share = (step.kind == Kind::AllReduce ? 2 : 1) * (members - 1) / members;
    const Sharding& larger = step.kind == Kind::AllGather ? to : from;
    const int64_t copies = larger.mesh.getRankCount() / splitExtentOf(larger);
    return {share * static_cast<double>(larger.largestLocalElements()),
            share * static_cast<double>(elementsIn(larger.shape)) * static_cast<double>(copies)};
  }
  // A reduce-scatter sends an all-gather's messages the other way.
  return step.kind == Kind::ReduceScatter ? fetching(to.reduced(), from.reduced())
                                          : fetching(from, to);
}

}  // namespace meshwright
