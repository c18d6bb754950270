// Before differentiation: makes the step independent of the batch's size, so that a micro-batch can
// run it alone. Simplification would otherwise fold that size into constants, in derivatives too.
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/baked_counts.h"
#include "passes/pipeline/options.h"
#include "passes/pipeline/own_batches.h"

namespace meshwright {
namespace {

using nn::Tensor;

Value withoutReshapes(Value value) {
  while (isa<nn::ReshapeOp, nn::ConvertOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

/// Null if there is none.
Value lossOf(Block& body) {
  for (auto minimize : body.getOps<nn::MinimizeOp>()) return minimize.getLoss();
  for (auto metric : body.getOps<nn::MetricOp>()) {
    if (metric.getLabel() == kLossMetric) return metric.getValue();
  }
  return nullptr;
}

/// A norm over the batch hides a count.
void decomposeWhatCountsRows(Block& body) {
  for (Operation* op : opsOf(body)) {
    auto composite = dyn_cast<nn::Composite>(op);
    if (!composite || !composite.countsAlong(0)) continue;
    nn::Builder builder(op);
    op->getResult(0).replaceAllUsesWith(composite.decompose(builder));
    op->erase();
  }
}

class Rows {
 public:
  Rows(Block& body, const BatchFlow& flow)
      : body_(body), flow_(flow), builder_(body.getTerminator()) {}

  /// Passes the operand through a selection of every row. Its derivatives then have rows too, even
  /// where they are constant.
  void guard(OpOperand& use) {
    moveTo(use.getOwner());
    const dist::Sharding sharding = flow_.shardingOf(use.get());
    const int64_t dim = MicroCut::of(sharding)->dim;
    const Tensor rows = input(sharding.dims[dim], sharding.shape[dim]);
    use.set(select(broadcast(rows, sharding.shape, dim), builder_(use.get()), 0));
  }

  void recount(const BakedCount& baked) {
    moveTo(baked.use->getOwner());
    const dist::Factor& batch = flow_.batch();
    const Tensor rows = sum(convert(input({batch}, batch.size), builder_.getI64Type()), 0);
    const Tensor count = rows * static_cast<double>(baked.count) / static_cast<double>(batch.size);
    const RankedTensorType type = typeOf(baked.use->get());
    Tensor number = convert(count, type.getElementType());
    if (baked.form == BakedCount::Form::LessOne) number = number - 1;
    if (baked.form == BakedCount::Form::Correction) number = number / (number - 1);
    baked.use->set(broadcastTo(number, type.getShape()));
  }

 private:
  void moveTo(Operation* op) {
    builder_.setInsertionPoint(op);
    builder_.setLoc(op->getLoc());
  }

  Tensor input(const dist::DimLayout& layout, int64_t size) {
    for (const auto& [known, value] : inputs_) {
      if (known == layout) return builder_(value);
    }
    // After the model's first input with rows, which says what the batch is.
    const OpBuilder::InsertionGuard place(builder_);
    builder_.setInsertionPointAfter(&*llvm::find_if(body_, [&](Operation& op) {
      return isa<nn::InputOp>(op) && flow_.hasRows(op.getResult(0));
    }));
    const Tensor rows =
        builder_.make<nn::InputOp>(RankedTensorType::get({size}, builder_.getI1Type()),
                                   kRowsInputPrefix.str() + std::to_string(inputs_.size()));
    inputs_.emplace_back(layout, rows);
    return rows;
  }

  Block& body_;
  const BatchFlow& flow_;
  nn::Builder builder_;
  SmallVector<std::pair<dist::DimLayout, Value>, 0> inputs_;
};

LogicalResult hideBatchSize(Block& body, int64_t count) {
  decomposeWhatCountsRows(body);
  eraseDeadOps(body);
  const FailureOr<BatchFlow> flow = BatchFlow::of(body, count);
  if (failed(flow)) return failure();
  const FailureOr<SmallVector<BakedCount>> counts = findBakedCounts(body, *flow);
  if (failed(counts)) return failure();
  Rows rows(body, *flow);
  for (Operation* op : opsOf(body)) {
    if (!flow->reducesRows(op)) continue;
    for (OpOperand& use : op->getOpOperands()) {
      if (flow->hasRows(use.get())) rows.guard(use);
    }
  }
  for (const BakedCount& baked : *counts) rows.recount(baked);
  return success();
}

LogicalResult addLossesOutput(ModuleOp module, Block& body, const plan::Pipeline& options) {
  const Value loss = lossOf(body);
  const std::string& name = options.micro_batch_losses();
  if (!loss) {
    return emitError(placeOfPipeline(module))
           << R"(micro_batch_losses needs a loss; add loss { output: "NAME" })";
  }
  for (auto output : body.getOps<nn::OutputOp>()) {
    if (output.getLabel() != name) continue;
    return emitError(placeOfPipeline(module)) << "the model has an output '" << name
                                              << "' already; give micro_batch_losses a new name";
  }
  nn::Builder builder(loss.getLoc(), body.getTerminator());
  builder.create<nn::OutputOp>(
      name, options.micro_batches() == 1 ? reshape(builder(loss), {1}).value() : loss);
  return success();
}

/// Has whatever reports or minimizes the loss read the micro-batch's share of the total.
void shareLoss(Block& body, const plan::Pipeline& options) {
  const Value loss = lossOf(body);
  if (!loss) return;
  for (Operation* op : opsOf(body)) {
    auto output = dyn_cast<nn::OutputOp>(op);
    if (!isa<nn::OutputOp, nn::MetricOp, nn::MinimizeOp>(op) ||
        withoutReshapes(op->getOperand(0)) != withoutReshapes(loss) ||
        (output && options.has_micro_batch_losses() &&
         output.getLabel() == options.micro_batch_losses())) {
      continue;
    }
    nn::Builder builder(loss.getLoc(), op);
    if (options.loss() == "mean") {
      op->setOperand(0, builder(op->getOperand(0)) / static_cast<double>(options.micro_batches()));
    }
    if (!isa<nn::MinimizeOp>(op)) op->setAttr(kSummedAttr, builder.getUnitAttr());
  }
}

}  // namespace

LogicalResult prepareOwnLosses(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<plan::Pipeline> options = pipelineOf(module);
  if (!body || failed(options)) return failure();
  if (options->loss() == "exact") return success();
  if (options->has_micro_batch_losses() && failed(addLossesOutput(module, *body, *options))) {
    return failure();
  }
  if (options->micro_batches() == 1) return success();
  if (failed(hideBatchSize(*body, options->micro_batches()))) return failure();
  shareLoss(*body, *options);
  return success();
}

}  // namespace meshwright
