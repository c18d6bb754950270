#include "passes/partition/redistribute.h"

#include "passes/partition/routing.h"
#include "passes/sharding/memo.h"

namespace meshwright {
namespace {

Runs runsOf(Span span, int64_t size) {
  Runs runs;
  for (int64_t next = span.begin; size > 0 && next < span.end; next += runs.back().length) {
    const int64_t begin = llvm::mod(next, size);
    runs.push_back({begin, std::min(size - begin, span.end - next)});
  }
  return runs;
}

const Routing& routingOf(const HaloExchange& halo) {
  MemoKey key{halo.dim};
  appendSharding(halo.sharding, key);
  for (const Span span : halo.wanted) key.insert(key.end(), {span.begin, span.end});
  thread_local Memo<Routing> routings(Routing::kMostRemembered);
  return routings.get(std::move(key), [&] {
    std::vector<std::vector<Runs>> wanted = Tiling(halo.sharding).runs;
    for (auto [runs, span] : llvm::zip_equal(wanted[halo.dim], halo.wanted)) {
      runs = runsOf(span, halo.sharding.shape[halo.dim]);
    }
    return Routing(halo.sharding, halo.sharding, wanted);
  });
}

int64_t rankAt(dist::MeshAttr mesh, ArrayRef<int64_t> coordinates) {
  int64_t position = 0;
  for (auto [size, coordinate] : llvm::zip_equal(mesh.getSizes(), coordinates)) {
    position = (position * size) + coordinate;
  }
  return mesh.getRankAt(position);
}

}  // namespace

void HaloExchange::appendSignature(ArrayRef<int64_t> coordinates,
                                   std::vector<int64_t>& signature) const {
  appendShareSignature(routingOf(*this).shareOf(rankAt(sharding.mesh, coordinates)), signature);
}

nn::Tensor HaloExchange::build(nn::Tensor local, ArrayRef<Shape> coordinates) const {
  Shape ranks;
  for (const Shape& each : coordinates) ranks.push_back(rankAt(sharding.mesh, each));
  nn::Builder& builder = local.builder();
  return builder(buildRouted(builder, local, local.elementType(), routingOf(*this), ranks));
}

}  // namespace meshwright
