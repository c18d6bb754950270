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
  // A thread owns some columns of a band of the result's rows.
  LaneEmitter& emitter = frame.emitter();
  const ScatterShape shape = ScatterShape::of(op);
  const int64_t threadsPerBand = shape.outer * shape.inner / vectorWidth(shape.inner);
  const int64_t height =
      ceilDiv(shape.bound, std::min(kMostBands, ceilDiv(kWantedScatterThreads, threadsPerBand)));
  const int64_t bands = ceilDiv(shape.bound, height);
  forColumns(
      block, shape.outer * bands, shape.inner, height + shape.updates,
      [&](Lanes number, const Index& column) {
        const auto [slabNumber, band] = divide(number, bands);
        const Index slab = emitter.bind(slabNumber.value(), shape.outer);
        const Lanes first = band * emitter.integer(height);
        const Lanes end =
            nn::emit<arith::MinSIOp>(first + emitter.integer(height), emitter.integer(shape.bound));
        emitter.forRange(first.value(), end.value(), [&](Value row) {
          emitter.store(op, shape.at(slab, emitter.bind(row, shape.bound), column),
                        frame.zeroOf(op));
        });
        emitter.forEach(shape.updates, {}, [&](const Index& update, const Carried&) {
          const Index row = shape.target(emitter, op, slab, update);
          const Lanes target = emitter.valueOf(row);
          emitter.when((target >= first) & (target < end), [&] {
            const Index flat = shape.at(slab, row, column);
            const Lanes before = emitter.load(op, flat, {});
            emitter.store(op, flat, before + shape.addend(emitter, op, slab, update, column));
          });
          return Carried();
        });
      });
}

}  // namespace meshwright::cuda
