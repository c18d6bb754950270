// What a kernel computes, for a target's generator to put loops and threads around.
#pragma once

#include "passes/codegen/fusion/schedule.h"
#include "passes/codegen/loops/lane_emitter.h"

namespace meshwright {

class KernelFrame {
 public:
  using Carried = LaneEmitter::Carried;

  /// Builds before `kernel`.
  KernelFrame(func::FuncOp kernel, const Schedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        builder_(kernel.getLoc(), kernel),
        emitter_(builder_, space_) {}

  func::FuncOp kernel() const { return kernel_; }
  const Schedule& schedule() const { return schedule_; }
  ImplicitLocOpBuilder& builder() { return builder_; }
  LaneEmitter& emitter() { return emitter_; }

  /// The kernel's arguments and then its results, as a launch lists them.
  SmallVector<Value> operands();
  /// The stages that need memory of the row's own. The operands must have been placed.
  SmallVector<Value> scratchStages() const;
  /// Says that `memory` holds the part of `stage` in `row`.
  void placeRow(Value stage, Value memory, nn::Lanes row);

  /// The nests for the rows and for a loop of `length` within one; see `refineLoops`.
  SmallVector<Shape> refine(const Schedule::Loop& loop, int64_t length);
  /// One iteration of a loop, with a total for each of its reductions. Every load comes before any
  /// store, so a result may replace an input. In a loop of one iteration, the stages stay held.
  Carried emitStages(const Schedule::Loop& loop, const nn::Index& row, const nn::Index& column,
                     Carried totals);
  /// All the running sums of one column.
  void emitScanRun(nn::CumsumOp op, const nn::Index& slab, const nn::Index& column, int64_t width);

  /// Gives the element with which a scatter's result starts at a position.
  using Filler = function_ref<nn::Lanes(const nn::Index&)>;
  /// Has `fill` write those, unless they are there already.
  void startScatter(function_ref<void(Filler)> fill);

  nn::Lanes zeroOf(Value tensor);
  /// The total with which a reduction starts.
  nn::Lanes identityOf(nn::ReduceOp op, int64_t width);

 private:
  func::FuncOp kernel_;
  const Schedule& schedule_;
  ImplicitLocOpBuilder builder_;
  nn::IndexSpace space_;
  LaneEmitter emitter_;
};

SmallVector<nn::ReduceOp> reductionsOf(const Schedule::Loop& loop);
nn::Lanes accumulate(nn::ReduceOp op, nn::Lanes total, nn::Lanes value);
/// A total, in the type of the reduction's result.
nn::Lanes finish(nn::ReduceOp op, nn::Lanes total);

}  // namespace meshwright
