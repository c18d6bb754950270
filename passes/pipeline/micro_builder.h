// Builds a step anew, as ops on one micro-batch between the dist.micro_* ops that stand for the
// loop. The new ops follow the old ones, whose marks have been put aside.
#pragma once

#include "passes/pipeline/micro_layout.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {

class MicroBuilder {
 public:
  MicroBuilder(Block& body, SmallVector<MicroRun> runs);

 protected:
  /// A value for each run of micro-batches.
  using Parts = SmallVector<nn::Tensor>;
  struct Made {
    dist::Sharding sharding;
    Parts parts;
  };

  /// One copy of `op`, with its mark.
  nn::Tensor copyOf(Operation* op, ArrayRef<nn::Tensor> operands, ArrayRef<int64_t> shape,
                    const std::optional<MicroCut>& cut);
  /// A copy for each run.
  Parts build(Operation* op, const OpSharding& choice, ArrayRef<Parts> operands);
  /// The whole batch's value, from parts that are cut or partial. That ends a sweep.
  nn::Tensor assemble(const Made& made);
  /// The reverse.
  Parts take(nn::Tensor all, const dist::Sharding& needed);
  /// The ranks' split of the batch lies inside the micro-batches' one. If those are uneven, ranks
  /// read all the rows and pick theirs from each micro-batch.
  void splitRowsWithinMicroBatches(nn::Tensor input, const dist::Sharding& micro);

  ArrayRef<Operation*> oldOps() const { return ops_; }
  nn::Builder& builder() { return builder_; }
  ArrayRef<MicroRun> runs() const { return runs_; }

 private:
  /// Applies what an op said of the ranks to its copy, which is the last op built.
  nn::Tensor restoreMark(Operation* copy, const std::optional<MicroCut>& cut);
  nn::Tensor buildPositional(Operation* op, const OpSharding& choice, Parts operands, MicroRun run);
  nn::Tensor takeFor(nn::Tensor all, const dist::Sharding& needed, MicroRun run);

  SmallVector<Operation*> ops_;
  nn::Builder builder_;
  SmallVector<MicroRun> runs_;
  DenseMap<std::tuple<Value, Attribute, Attribute>, Parts> taken_;
  DenseMap<Value, dist::ShardingAttr> rowMarks_;  // How the ranks split an input's micro-batch.
};

}  // namespace meshwright
