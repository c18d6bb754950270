// Kernels that reduce down columns. Threads lie along the kept elements, and in layers that share
// out the reduced ones. Every total has a fixed order.
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/fusion/stage_element.h"

namespace meshwright::cuda {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

constexpr int64_t kLeastVectorsPerThread = 4;
/// Threads along a row: enough for a whole 128-byte line.
constexpr int64_t kLeastColumnThreads = 8;
/// Layers have to be combined, so there are only as many as fill a GPU.
constexpr int64_t kWantedThreads = 1 << 17;

}  // namespace

void emitColumns(KernelFrame& frame, ThreadBlock& block, nn::ReduceOp op) {
  LaneEmitter& emitter = frame.emitter();
  const Schedule::Loop& loop = frame.schedule().loops[0];
  SmallVector<nn::ReduceOp> reductions = reductionsOf(loop);
  const int64_t count = reducedCount(op);
  const SmallVector<Shape> nests = frame.refine(loop, count);
  const int64_t width = vectorWidth(nests[0].back());
  const int64_t vectors = elementsIn(nests[0]) / width;
  const int64_t layers = powerOfTwoFrom(
      std::min({ceilDiv(count, kLeastVectorsPerThread), ceilDiv(kWantedThreads, vectors),
                ThreadBlock::kThreads / kLeastColumnThreads}));
  int64_t across = ThreadBlock::kThreads / layers;
  if (!block.prefersFullBlocks()) across = std::min(across, powerOfTwoFrom(vectors));
  block.setGrid(ceilDiv(vectors, across), across * layers, across * width * count);
  const auto [layer, place] = divide(block.thread(), across);
  const Lanes number = (block.block() * emitter.integer(across)) + place;
  const Lanes isInside = number < emitter.integer(vectors);
  const Carried identities =
      llvm::map_to_vector(reductions, [&](auto each) { return frame.identityOf(each, width); });
  const auto onKept = [&](Lanes condition, function_ref<void(const Index&)> body) {
    emitter.when(condition, [&] {
      block.onVector(number, nests[0], width, {}, [&](const Index& kept, const Carried&) {
        body(kept);
        return Carried();
      });
    });
  };
  const auto ownTotals = [&](const Index& kept) {
    const auto add = [&](Value step, Carried totals) {
      return frame.emitStages(loop, kept, emitter.unflatten(step, nests[1]), std::move(totals));
    };
    return emitter.loop(layer.value(), emitter.integer(count).value(), layers, identities, add);
  };
  const auto store = [&](const Index& kept, const Carried& totals) {
    for (auto [each, total] : llvm::zip_equal(reductions, totals)) {
      emitter.store(each, kept, finish(each, total));
    }
  };
  if (layers == 1)
    return onKept(isInside, [&](const Index& kept) { store(kept, ownTotals(kept)); });

  const auto arrays = llvm::map_to_vector(identities, [&](Lanes identity) {
    return block.share(identity.value().getType(), across * layers);
  });
  onKept(isInside, [&](const Index& kept) {
    for (auto [array, total] : llvm::zip_equal(arrays, ownTotals(kept))) {
      array.write(block.thread(), total);
    }
  });
  block.barrier();
  onKept(isInside & equal(layer, 0), [&](const Index& kept) {
    const auto add = [&](Value slot, Carried totals) {
      for (auto [each, array, total] : llvm::zip_equal(reductions, arrays, totals)) {
        total = combine(each.getKind(), total, array.read({emitter, slot}));
      }
      return totals;
    };
    store(kept, emitter.loop(place.value(), emitter.integer(across * layers).value(), across,
                             identities, add));
  });
}

}  // namespace meshwright::cuda
