// Finds from the dataflow when each op of a step with micro-batches runs.
//
// A step is segments that run once, with a sweep over the micro-batches between each two. An op
// that reads a result of a sweep runs after it. Within a sweep a pass ends wherever a value goes to
// another stage, so a derivative of a derivative just adds passes.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

struct Moment {
  int sweep = 0;  // For an op that runs once: the sweep before which it does.
  int crossings = 0;
  bool isDerivative = false;
  bool onlyAddsUp = false;  // It feeds nothing but sums over the micro-batches.

  auto operator<=>(const Moment&) const = default;
};

class OpMoments {
 public:
  struct Timing {
    Moment moment;  // For a step between stages: when its result is first used.
    /// The first of the micro-batches for which it runs, and how many they are. None if it runs
    /// once.
    int64_t first = 0;
    int64_t count = 0;
    std::optional<Moment> sent;  // For a step between stages.
  };

  /// Each op runs as late as it can, so that little is kept for it.
  OpMoments(Block& step, bool splitsWeights);

  const Timing& of(Operation* op) const { return timings_.at(op); }
  int sweepCount() const { return sweepCount_; }
  static bool isLoopEdge(Operation* op) {
    return isa<dist::MicroIndexOp, dist::MicroTakeOp>(op) || endsSweep(op);
  }
  static bool endsSweep(Operation* op) { return isa<dist::MicroReduceOp, dist::MicroStackOp>(op); }

 private:
  void findEarliest(Operation& op, bool hasStages);
  void putOff(Operation& op, bool splitsWeights);

  DenseMap<Operation*, Timing> timings_;
  int sweepCount_ = 0;
};

}  // namespace meshwright
