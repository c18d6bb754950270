// Rewrites the step as ops on one micro-batch, between the dist.micro_* ops that stand for the
// loop. A sum over the batch becomes a sum over the micro-batches, so the result is the whole
// batch's.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/micro_builder.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/own_batches.h"
#include "passes/sharding/op_sharding.h"

namespace meshwright {
namespace {

using dist::Sharding;
using nn::Tensor;
bool isWhole(const Sharding& sharding) {
  return sharding.partial.empty() && sharding.splitAxes().empty();
}

class MicroBatching : MicroBuilder {
 public:
  using MicroBuilder::MicroBuilder;

  void run() {
    for (Operation* op : oldOps()) {
      builder().setLoc(op->getLoc());
      if (isa<nn::ParameterOp>(op) || llvm::any_of(op->getOperands(), [&](Value operand) {
            return learned_.contains(operand);
          })) {
        learned_.insert_range(op->getResults());
      }
      if (op->getNumResults() == 0 || isa<nn::Source>(op)) {
        copyWhole(op);
      } else if (!isCheapToRemake(op->getResult(0))) {
        split(op);
      }
    }
    for (Operation* op : llvm::reverse(oldOps())) op->erase();
  }

 private:
  void copyWhole(Operation* op) {
    const Parts operands =
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return whole(v); });
    if (op->getNumResults() == 0) {
      copyOf(op, operands, {}, std::nullopt);
      return;
    }
    const Value result = op->getResult(0);
    const Tensor copy = copyOf(op, operands, shapeOf(result), std::nullopt);
    wholes_[result] = copy;
    if (isa<nn::InputOp>(op)) splitRowsWithinMicroBatches(copy, dist::shardingOf(result));
  }

  void split(Operation* op) {
    const Value result = op->getResult(0);
    const OpSharding choice =
        isa<dist::ShardOp>(op) ? markChoice(op) : chooseOpSharding(op, dist::shardingOf(result));
    if (isWhole(choice.result)) return copyWhole(op);
    SmallVector<Parts> operands;
    for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
      operands.push_back(partsOf(operand, needed));
    }
    made_[result] = {choice.result, build(op, choice, operands)};
  }

  /// A mark lets a partial sum pass no further, so that it holds for the whole sum.
  static OpSharding markChoice(Operation* op) {
    const Sharding sharding = dist::shardingOf(op->getResult(0));
    return {{sharding}, sharding};
  }

  /// The value for the whole batch.
  Tensor whole(Value value) {
    if (const Tensor known = wholes_.lookup(value)) return known;
    const Location user = builder().getLoc();
    builder().setLoc(value.getLoc());
    // What follows from the data alone is computed before the loop, and so costs no extra sweep.
    if (!learned_.contains(value) || isCheapToRemake(value)) {
      copyWhole(value.getDefiningOp());
    } else {
      const Tensor all = assemble(made_.at(value));
      wholes_[value] = all;
    }
    builder().setLoc(user);
    return wholes_.at(value);
  }

  Parts partsOf(Value value, const Sharding& needed) {
    if (const auto made = made_.find(value);
        made != made_.end() && made->second.sharding == needed) {
      return made->second.parts;
    }
    if (isWhole(needed)) return Parts(runs().size(), whole(value));
    if (isCheapToRemake(value) && (needed.partial.empty() || nn::isFilledWith(value, 0))) {
      return remake(value.getDefiningOp(), needed);
    }
    return take(whole(value), needed);
  }

  Parts remake(Operation* op, const Sharding& needed) {
    OpSharding choice{{}, needed};
    SmallVector<Parts> operands;
    if (auto repeat = cast<nn::Repeat>(op); repeat.getRepeated()) {
      choice.operands.push_back(sourceOfRepeat(repeat, needed));
      operands.push_back(partsOf(repeat.getRepeated(), choice.operands[0]));
    }
    return build(op, choice, operands);
  }

  DenseSet<Value> learned_;  // What depends on a parameter.
  DenseMap<Value, Tensor> wholes_;
  DenseMap<Value, Made> made_;
};

}  // namespace

LogicalResult splitMicroBatches(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<plan::Pipeline> options = pipelineOf(module);
  if (!body || failed(options)) return failure();
  if (options->micro_batches() == 1) return success();
  if (failed(verifyShardable(*body))) return failure();
  if (options->loss() != "exact") return splitIntoOwnBatches(*body, *options);
  const FailureOr<SmallVector<MicroRun>> runs =
      propagateMicroBatches(*body, options->micro_batches());
  if (failed(runs)) return failure();
  MicroBatching(*body, *runs).run();
  eraseDeadOps(*body);
  return success();
}

}  // namespace meshwright
