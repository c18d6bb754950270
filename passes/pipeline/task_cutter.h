// Deals the ops of one class of ranks out to the tasks of a plan, with buffers between those.
#pragma once

#include <map>

#include "dialects/exec/ops.h"
#include "passes/pipeline/task_plan.h"

namespace meshwright {

class TaskCutter {
 public:
  /// `builder` puts the ranks' ops in one block, in the step's order. `rank` is any of them.
  TaskCutter(const TaskPlan& plan, nn::Builder& builder, int64_t rank)
      : plan_(plan), builder_(builder), block_(*builder.getBlock()), rank_(rank) {}

  /// Builds a dist.micro_* op of the step. `operand` is the ranks' part, if the op has one.
  nn::Tensor buildLoopEdge(Operation* op, nn::Tensor operand, RankedTensorType type);

  /// Says that the ops built since the last call stand for `op`.
  void assign(Operation* op);

  /// Adds the tasks and their schedule to `ranks`, and erases the task that holds the block.
  void cut(exec::RankClassOp ranks, StringRef label);

 private:
  struct Buffer {
    int64_t number;
    bool isEach;
  };

  SmallVector<Operation*> takeNewOps();
  void assignTransfer(const TaskPlan::Transfer& transfer, exec::StartOp start);
  bool isRepeated(Operation* op) const { return plan_.units[unitOf_.at(op)].isRepeated; }
  bool isFree(Value value, int64_t bytes, int depth) const;
  bool isWorthRedoing(Operation* op) const;
  /// `value`, as the task that `at` inserts into can use it.
  Value import(Value value, int unit, OpBuilder& at);
  Block& taskBody(int unit);

  const TaskPlan& plan_;
  nn::Builder& builder_;
  Block& block_;
  int64_t rank_;
  Operation* lastAssigned_ = nullptr;
  int64_t bufferCount_ = 0;
  DenseMap<Operation*, int> unitOf_;
  DenseSet<Value> kept_;  // What other tasks read, directly or through views.
  DenseMap<Value, Buffer> buffers_;
  DenseMap<Value, int64_t> sent_;  // The buffers that are sent, which later tasks may read too.
  DenseMap<std::pair<Value, int>, Value> imported_;
  std::map<int, exec::TaskOp> tasks_;
  exec::RankClassOp ranks_;
};

}  // namespace meshwright
