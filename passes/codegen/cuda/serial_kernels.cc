// Kernels in which one thread makes all the additions to an element, in order. No atomics are used.
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/fusion/stage_element.h"

namespace meshwright::cuda {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

/// Every band of a scatter looks at all the indices, so there are only as many as fill a GPU.
constexpr int64_t kWantedScatterThreads = 1 << 16;
constexpr int64_t kMostBands = 512;

/// Gives each thread a vector of the `inner` columns, and a number below `outer`.
void forColumns(ThreadBlock& block, int64_t outer, int64_t inner, int64_t depth,
                function_ref<void(Lanes, const Index&)> body) {
  const int64_t width = vectorWidth(inner);
  block.forEachThread(outer * inner / width, depth * width, [&](Lanes number) {
    const auto [before, vector] = divide(number, inner / width);
    block.onVector(vector, inner, width, {}, [&](const Index& column, const Carried&) {
      body(before, column);
      return Carried();
    });
  });
}

}  // namespace

void emitScan(KernelFrame& frame, ThreadBlock& block, nn::CumsumOp op) {
  const ScanShape shape = ScanShape::of(op);
  forColumns(block, shape.outer, shape.inner, shape.length, [&](Lanes slab, const Index& column) {
    frame.emitScanRun(op, frame.emitter().bind(slab.value(), shape.outer), column,
                      vectorWidth(shape.inner));
  });
}

void emitScatter(KernelFrame& frame, ThreadBlock& block, nn::ScatterAddOp op) {
  // A thread owns some columns of every so many rows, since frequent tokens have adjacent numbers.
  LaneEmitter& emitter = frame.emitter();
  const ScatterShape shape = ScatterShape::of(op);
  const int64_t vectors = shape.inner / vectorWidth(shape.inner);
  const int64_t bands =
      std::min({shape.bound, kMostBands, ceilDiv(kWantedScatterThreads, shape.outer * vectors)});
  const int64_t depth = ceilDiv(shape.bound, bands) + shape.updates;
  forColumns(
      block, shape.outer * bands, shape.inner, depth, [&](Lanes number, const Index& column) {
        const auto [slabNumber, band] = divide(number, bands);
        const Index slab = emitter.bind(slabNumber.value(), shape.outer);
        frame.startScatter([&](KernelFrame::Filler initial) {
          const auto start = [&](Value row, const Carried&) {
            const Index flat = shape.at(slab, emitter.bind(row, shape.bound), column);
            emitter.store(op, flat, initial(flat));
            return Carried();
          };
          emitter.loop(band.value(), emitter.integer(shape.bound).value(), bands, {}, start);
        });
        const auto isOwn = [&](const Index& row) {
          return equal(divide(emitter.valueOf(row), bands).second, band);
        };
        const auto add = [&](Value each) {
          const Index update = emitter.bind(each, shape.updates);
          const Index row = shape.target(emitter, op, slab, update);
          emitter.when(isOwn(row), [&] {
            const Index flat = shape.at(slab, row, column);
            const Lanes before = emitter.load(op, flat, {});
            emitter.store(op, flat, before + shape.addend(emitter, op, slab, update, column));
          });
        };
        const Lanes none = emitter.integer(0);
        const Lanes all = emitter.integer(shape.updates);
        if (vectors % ThreadBlock::kWarp != 0)
          return emitter.forRange(none.value(), all.value(), add);

        // A warp's threads own the same rows. They look at an index each, and skip what is not
        // theirs.
        const Lanes lane = divide(block.thread(), ThreadBlock::kWarp).second;
        const auto search = [&](Value first, const Carried&) {
          const Lanes next = nn::emit<arith::MinSIOp>(Lanes(emitter, first) + lane, all - 1);
          const Lanes hit =
              isOwn(shape.target(emitter, op, slab, emitter.bind(next.value(), shape.updates)));
          const auto overWarp = [&](nn::Reduction kind, Lanes value) {
            return block.combineThreads(kind, value, ThreadBlock::kWarp).value();
          };
          const Value begin = overWarp(nn::Reduction::Min, select(hit, next, all));
          emitter.forRange(begin, overWarp(nn::Reduction::Max, select(hit, next + 1, none)), add);
          return Carried();
        };
        emitter.loop(none.value(), all.value(), ThreadBlock::kWarp, {}, search);
      });
}

}  // namespace meshwright::cuda
