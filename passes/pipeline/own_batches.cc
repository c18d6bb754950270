#include "passes/pipeline/own_batches.h"

#include <cmath>

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/pipeline/batch_flow.h"
#include "passes/pipeline/kept_share.h"
#include "passes/pipeline/micro_builder.h"
#include "passes/sharding/factor_split.h"

namespace meshwright {
namespace {

using dist::Sharding;
using nn::Tensor;

bool standsForRows(Operation* op) {
  auto input = dyn_cast<nn::InputOp>(op);
  return input && input.getLabel().starts_with(kRowsInputPrefix);
}

/// Whether a sum over the micro-batches had better be taken of the op's operands: a mark or
/// another stage would have each micro-batch's addend sent.
bool sendsAddends(Operation* op) {
  if (isa<dist::ShardOp>(op)) return true;
  if (!isa<nn::AddOp, nn::ReshapeOp, nn::TransposeOp>(op)) return false;
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return factOf(operand.getLoc(), kMeshFact) != factOf(op->getLoc(), kMeshFact) ||
           (operand.hasOneUse() && sendsAddends(operand.getDefiningOp()));
  });
}

class OwnBatches : MicroBuilder {
 public:
  OwnBatches(Block& body, BatchFlow flow, const plan::Pipeline& options)
      : MicroBuilder(body, flow.runs()), flow_(std::move(flow)), options_(options) {}

  LogicalResult run() {
    for (Operation* op : oldOps()) {
      builder().setLoc(op->getLoc());
      if (op->getNumResults() == 1) {
        copyValue(op);
      } else if (failed(copySink(op))) {
        return failure();
      }
    }
    for (Operation* op : llvm::reverse(oldOps())) op->erase();
    return success();
  }

 private:
  Sharding uncut(Value value) const { return Sharding::replicated(flow_.mesh(), shapeOf(value)); }

  void copyValue(Operation* op) {
    const Value result = op->getResult(0);
    if (standsForRows(op)) {
      wholes_[result] = builder().fill(typeOf(result), 1);
    } else if (isa<nn::Source>(op) || !flow_.varies(result)) {
      const auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value each) { return wholes_.at(each); });
      const Tensor copy = copyOf(op, operands, shapeOf(result), std::nullopt);
      wholes_[result] = copy;
      if (isa<nn::InputOp>(op)) splitRowsWithinMicroBatches(copy, flow_.shardingOf(result));
    } else if (const OpSharding* choice = flow_.choiceFor(op)) {
      make(op, *choice);
    } else {
      make(op, {llvm::map_to_vector(op->getOperands(), [&](Value each) { return uncut(each); }),
                uncut(result)});
    }
  }

  Parts make(Operation* op, const OpSharding& choice) {
    SmallVector<Parts> operands;
    for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
      operands.push_back(partsOf(operand, needed));
    }
    const Parts parts = build(op, choice, operands);
    made_[{op->getResult(0), choice.result.attr()}] = parts;
    return parts;
  }

  Parts partsOf(Value value, const Sharding& needed) {
    if (const auto made = made_.find({value, needed.attr()}); made != made_.end()) {
      return made->second;
    }
    Operation* op = value.getDefiningOp();
    if (needed == uncut(value)) return Parts(runs().size(), wholes_.at(value));
    if (standsForRows(op)) {
      return llvm::map_to_vector(runs(), [&](MicroRun run) {
        return builder().fill(typeOf(value).clone(needed.localShape(run.first)), 1);
      });
    }
    const std::optional<OpSharding> choice = flow_.remaking(op, needed);
    if (!choice) return take(wholes_.at(value), needed);
    const Location user = builder().getLoc();
    builder().setLoc(op->getLoc());
    const Parts parts = make(op, *choice);
    builder().setLoc(user);
    return parts;
  }

  /// The sum of the micro-batches' values; or their rows together, if they have rows.
  Tensor total(Value value) {
    Operation* op = value.getDefiningOp();
    if (!flow_.hasRows(value) && sendsAddends(op)) {
      const auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value each) { return total(each); });
      builder().setLoc(op->getLoc());
      return copyOf(op, operands, shapeOf(value), std::nullopt);
    }
    builder().setLoc(op->getLoc());
    if (!flow_.varies(value)) {
      return wholes_.at(value) * static_cast<double>(options_.micro_batches());
    }
    const Sharding sharding = flow_.shardingOf(value);
    return assemble({sharding, partsOf(value, sharding)});
  }

  /// Each micro-batch's value, along a new first dimension.
  Tensor stacked(Value value) {
    builder().setLoc(value.getLoc());
    const int64_t count = options_.micro_batches();
    Sharding each = Sharding::replicated(flow_.mesh(), nn::joined(count, shapeOf(value)));
    each.dims[0] = {{count, {0}, dist::Blocks(count, 1)}};
    return assemble({each, llvm::map_to_vector(partsOf(value, uncut(value)), [](Tensor part) {
                       return reshape(part, nn::joined(1, part.shape()));
                     })});
  }

  /// The buffer after each micro-batch in turn has made it `kept` times itself, plus its own term.
  Tensor updatedInTurn(nn::AssignOp assign, double kept) {
    const Tensor each = stacked(assign.getValue());
    const Tensor state = wholes_.at(assign.getState());
    const int64_t count = options_.micro_batches();
    const auto decays = llvm::map_to_vector(
        llvm::seq(count), [&](int64_t number) { return std::pow(kept, count - 1 - number); });
    const Tensor weights = builder().constant(DenseElementsAttr::get(
        RankedTensorType::get({count}, builder().getF64Type()), ArrayRef<double>(decays)));
    const Tensor terms = each - spread(state * kept, each.shape(), 0);
    return (state * std::pow(kept, count)) +
           sum(terms * broadcast(convert(weights, each.elementType()), each.shape(), 0), 0);
  }

  FailureOr<Tensor> operandOfSink(OpOperand& use) {
    Operation* sink = use.getOwner();
    const Value value = use.get();
    auto output = dyn_cast<nn::OutputOp>(sink);
    if (output && options_.has_micro_batch_losses() &&
        output.getLabel() == options_.micro_batch_losses()) {
      return stacked(value);
    }
    auto metric = dyn_cast<nn::MetricOp>(sink);
    if (flow_.hasRows(value) || sink->hasAttr(kSummedAttr) || isa<nn::MinimizeOp>(sink) ||
        (metric && metric.getLabel() == kLossMetric) ||
        (isa<nn::GradientOp>(sink) && use.getOperandNumber() == 1)) {
      if (!totals_.contains(value)) totals_.try_emplace(value, total(value));
      return totals_.at(value);
    }
    if (auto assign = dyn_cast<nn::AssignOp>(sink);
        assign && use.getOperandNumber() == 1 && assign.getState().getDefiningOp<nn::BufferOp>()) {
      const std::optional<double> kept = keptShareOf(assign);
      if (kept && !typeOf(value).getElementType().isInteger(1)) return updatedInTurn(assign, *kept);
    }
    if (!flow_.varies(value)) return wholes_.at(value);
    if (output) return stacked(value);
    if (metric) return mean(stacked(value), 0);
    return refuseOwnLoss(sink)
           << "changes a buffer in another way than a running average does; "
           << R"(use loss: "exact", which updates it once, from the whole batch)";
  }

  LogicalResult copySink(Operation* op) {
    Parts operands;
    for (OpOperand& use : op->getOpOperands()) {
      const FailureOr<Tensor> whole = operandOfSink(use);
      if (failed(whole)) return failure();
      operands.push_back(*whole);
    }
    op->removeAttr(kSummedAttr);
    copyOf(op, operands, {}, std::nullopt);
    return success();
  }

  BatchFlow flow_;
  const plan::Pipeline& options_;
  DenseMap<Value, Tensor> wholes_;  // The inputs, and what is the same in every micro-batch.
  DenseMap<std::pair<Value, Attribute>, Parts> made_;
  DenseMap<Value, Tensor> totals_;
};

}  // namespace

LogicalResult splitIntoOwnBatches(Block& body, const plan::Pipeline& options) {
  eraseDeadOps(body);
  putMarksAside(body, microBatchMesh(body.getParentOp()->getContext(), options.micro_batches()));
  FailureOr<BatchFlow> flow = BatchFlow::of(body, options.micro_batches());
  if (failed(flow) || failed(OwnBatches(body, std::move(*flow), options).run())) return failure();
  eraseDeadOps(body);
  return success();
}

}  // namespace meshwright
