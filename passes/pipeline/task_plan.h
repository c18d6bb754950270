// Cuts a step with micro-batches into tasks, and puts their calls and transfers in one order that
// all ranks follow.
#pragma once

#include "dialects/dist/ops.h"
#include "passes/pipeline/pipeline.pb.h"

namespace meshwright {

struct TaskPlan {
  /// What becomes one task of the ranks that have any part in it.
  struct Unit {
    std::string name;
    bool isRepeated = false;  // It is called for several micro-batches.
  };
  /// A reshard step between stages, which is under way between tasks.
  struct Transfer {
    int sender;  // Units.
    int start;
    int finish;
    dist::MeshAttr destination;
  };
  struct Call {
    enum class Who : uint8_t { All, Receivers, OnlySenders };
    int unit;
    int microBatch = 0;
    Who who = Who::All;
    dist::MeshAttr destination;  // Of the transfer, unless all make the call.
  };

  std::vector<Unit> units;
  DenseMap<Operation*, int> unitOf;
  /// For a `dist.micro_reduce`: the unit that runs before its sweep.
  DenseMap<Operation*, int> openingOf;
  DenseMap<Operation*, Transfer> transfers;
  std::vector<Call> calls;
  double bubbleRate = 0;

  static bool hasMicroBatches(func::FuncOp step);
  /// The step's reshards are lowered.
  static FailureOr<TaskPlan> of(func::FuncOp step, const plan::Pipeline& options);
};

}  // namespace meshwright
