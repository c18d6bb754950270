#include "passes/recognize/patterns.h"

namespace meshwright::nn {

// One entry of each row of a log-softmax is a cross entropy, negated.
Value recognizeCrossEntropy(GatherOp op, Builder& builder) {
  const Value table = op.getTable();
  const int64_t last = rankOf(table) - 1;
  const ArrayRef<int64_t> rows = shapeOf(table).drop_back();
  if (std::cmp_not_equal(op.getBatchDims(), last) || !table.hasOneUse() ||
      elementsIn(op.getIndices()) != elementsIn(rows)) {
    return nullptr;
  }
  auto transposed = table.getDefiningOp<TransposeOp>();
  auto reshaped = table.getDefiningOp<ReshapeOp>();
  const Value source = transposed || reshaped ? table.getDefiningOp()->getOperand(0) : table;
  auto logarithms = source.getDefiningOp<LogSoftmaxOp>();
  if (!logarithms || !source.hasOneUse()) return nullptr;
  const int64_t classes = transposed ? transposed.getPermutation().back() : rankOf(source) - 1;
  if (std::cmp_not_equal(logarithms.getDim(), classes) ||
      shapeOf(source)[classes] != shapeOf(table).back()) {
    return nullptr;
  }

  Tensor logits = builder(logarithms.getInput());
  logits =
      transposed ? transpose(logits, transposed.getPermutation()) : reshape(logits, shapeOf(table));
  const Tensor labels = reshape(builder(op.getIndices()), rows);
  const Tensor losses =
      builder.make<CrossEntropyOp>(logits.type().clone(rows), logits, labels, IntegerAttr());
  return reshape(-losses, shapeOf(op));
}

// select(labels == ignore, 0, cross_entropy(logits, select(labels == ignore, 0, labels))).
Value recognizeIgnoredLabel(SelectOp op, Builder& builder) {
  auto losses = op.getOnFalse().getDefiningOp<CrossEntropyOp>();
  auto isIgnored = op.getCondition().getDefiningOp<CompareOp>();
  if (!losses || losses.getIgnore() || !losses->hasOneUse() || !isFilledWith(op.getOnTrue(), 0) ||
      !isIgnored || isIgnored.getKind() != Comparison::Eq) {
    return nullptr;
  }
  auto safeLabels = losses.getLabels().getDefiningOp<SelectOp>();
  auto ignore = isIgnored.getRhs().getDefiningOp<FillOp>();
  if (!safeLabels || !ignore || safeLabels.getCondition() != op.getCondition() ||
      !isFilledWith(safeLabels.getOnTrue(), 0) || safeLabels.getOnFalse() != isIgnored.getLhs()) {
    return nullptr;
  }
  return builder.make<CrossEntropyOp>(op.getType(), losses.getLogits(), isIgnored.getLhs(),
                                      cast<IntegerAttr>(ignore.getValue()));
}

}  // namespace meshwright::nn
